"""The built-in models, each a response function with a population. No other file lists them."""

from collections.abc import Iterator
from typing import NamedTuple

from simstudy.checking import unknown
from simstudy.irt.items.family import Family
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.items.graded import GRADED
from simstudy.irt.items.hyperbolic_cosine import HYPERBOLIC_COSINE
from simstudy.irt.items.ogive import ADDITIVE, OGIVE
from simstudy.irt.items.partial_credit import GPCM
from simstudy.irt.items.rasch import RASCH
from simstudy.irt.items.rating_scale_ggum import RATING_SCALE_GGUM
from simstudy.irt.items.three_pl import THREE_PL
from simstudy.irt.items.two_pl import TWO_PL
from simstudy.irt.populations.additive import Additive
from simstudy.irt.populations.base import NormalPopulation, Population
from simstudy.irt.populations.composite import Composite
from simstudy.irt.populations.correlated import Correlated, Separate
from simstudy.irt.populations.second_order import SecondOrder
from simstudy.irt.populations.single import SingleAbility


class Entry(NamedTuple):
    family: Family
    population: type[Population]

    @property
    def is_normal(self) -> bool:
        """Scoring and the criteria integrate the traits out of a normal distribution."""
        return issubclass(self.population, NormalPopulation)


DEFAULT_MODEL = "cmggum"
MODELS = {
    "cmggum": Entry(GGUM, Correlated),
    "ggum": Entry(GGUM, Separate),
    "ogive-unidimensional": Entry(OGIVE, SingleAbility),
    "ogive-multi-unidimensional": Entry(OGIVE, Correlated),
    "ogive-additive": Entry(ADDITIVE, Additive),
    "ogive-hierarchical-1": Entry(OGIVE, SecondOrder),
    "ogive-hierarchical-2": Entry(OGIVE, Composite),
    "rating-scale-ggum": Entry(RATING_SCALE_GGUM, Correlated),
    "hyperbolic-cosine": Entry(HYPERBOLIC_COSINE, Correlated),
    "2pl": Entry(TWO_PL, Correlated),
    "rasch": Entry(RASCH, Correlated),
    "3pl": Entry(THREE_PL, Correlated),
    "graded": Entry(GRADED, Correlated),
    "gpcm": Entry(GPCM, Correlated),
}
DEFAULT_FAMILY = MODELS[DEFAULT_MODEL].family
FAMILIES = tuple(dict.fromkeys(entry.family for entry in MODELS.values()))


def find_model(model: str | Family) -> Entry:
    """A researcher's own family has correlated traits."""
    if isinstance(model, Family):
        return Entry(model, Correlated)
    if not isinstance(model, str) or model not in MODELS:
        raise unknown("model", model, list(MODELS), "model")
    return MODELS[model]


def related_models(family: Family) -> Iterator[tuple[str, Entry]]:
    """The built-in models of the same response function, with or without a general slope."""
    for name, entry in MODELS.items():
        if entry.family.specific is family.specific:
            yield name, entry

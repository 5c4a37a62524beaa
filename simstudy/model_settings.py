"""What is in force in the built-in generators and estimators, in words for a study's report."""

from collections.abc import Mapping
from typing import Any

from simstudy.irt.distributions import Distribution, Pooled
from simstudy.irt.generation.generator import _first_slope, _source
from simstudy.irt.generation.settings import Settings
from simstudy.irt.plugins import ModelEstimator, ResponseGenerator
from simstudy.irt.prior_description import _words, describe_priors
from simstudy.irt.structure import Structure

#: Settings that an item file makes void.
_DRAWN_ITEMS = ("item_set", "redraw_items")


def describe(
    plugin: ResponseGenerator | ModelEstimator, given: Mapping[str, Any], outline: Any = None
) -> dict[str, Any]:
    """The settings or options, with the distributions and priors that their defaults stand for."""
    if isinstance(plugin, ResponseGenerator):
        return _generation(plugin._read(given))
    options = plugin._read(given)
    described = {key: value for key, value in options if value is not None and value != []}
    if isinstance(outline, Structure):
        model = options.build(outline)
        described["identification"] = model.identification
        described["prior distributions"] = describe_priors(model)
    return described | dict(given)


def _generation(settings: Settings) -> dict[str, Any]:
    structure, family = settings.structure, settings.family
    keys = [key for key in Settings.model_fields if key not in settings.passed_over]
    described = {key: settings.given[key] for key in keys if key in settings.given}
    described["traits"] = len(structure.traits)
    described["items_per_trait"] = _one_or_each(
        [sum(weight != 0 for weight in weights) for weights in zip(*structure.vectors, strict=True)]
    )
    described["categories"] = _one_or_each(list(structure.categories))
    population = settings.latent_structure
    for shared in population.parameters:
        described.setdefault(shared.setting, shared.truth)
    is_unstated = settings.correlation is None and settings.covariance is None
    if is_unstated and len(structure.traits) > 1 and "correlation" not in settings.passed_over:
        described["correlation"] = "as in the item file" if settings.bank else 0
    if settings.bank:
        return {key: value for key, value in described.items() if key not in _DRAWN_ITEMS}

    longest = structure.categories.index(max(structure.categories))
    for parameter in family.parameters:
        sources = [
            _source(None, parameter, structure, longest, step)
            for step in range(parameter.steps(structure.categories[longest]))
        ]
        words = [_words(s) if isinstance(s, Distribution | Pooled) else str(s) for s in sources]
        described.setdefault(f"{parameter.group}s", "; ".join(words))
    described["first_slope"] = _first_slope(settings) or "like the others"
    return described


def _one_or_each(counts: list[int]) -> int | list[int]:
    return counts[0] if len(set(counts)) == 1 else counts

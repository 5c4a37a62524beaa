"""What is in force in the built-in generators and estimators, in words for a study's report."""

from typing import Any

from simstudy.irt.distributions import Distribution, Pooled
from simstudy.irt.estimators.options import Options
from simstudy.irt.generation.generator import first_slope_of, source_of
from simstudy.irt.generation.settings import Settings
from simstudy.irt.known_items.score import ScoreOptions
from simstudy.irt.prior_description import describe_priors, in_words
from simstudy.irt.structure import Structure

#: Settings that an item file makes void.
_DRAWN_ITEMS = ("item_set", "redraw_items")


def of_options(options: Options | ScoreOptions, outline: Any) -> dict[str, Any]:
    """With the priors that their defaults stand for, and without those that the data leave idle."""
    described = {key: value for key, value in options if value is not None and value != []}
    if not isinstance(outline, Structure):
        return described
    idle = {
        "groups": not outline.groups,
        "covariates": not outline.covariates,
        "cross_loadings": outline.is_between,
    }
    described = {key: value for key, value in described.items() if not idle.get(key)}
    if isinstance(options, Options):
        model = options.build(outline)
        described["identification"] = model.identification
        described["prior distributions"] = describe_priors(model)
    return described


def of_settings(settings: Settings) -> dict[str, Any]:
    """With the distributions that their defaults stand for."""
    structure, family = settings.structure, settings.family
    plain = settings.model_dump(
        include={"groups", "dif", "booklets", "extreme", "acquiescent"}, exclude_none=True
    )
    unused = {
        *settings.passed_over,
        *(style for style, share in settings.shares.items() if not share),
    }
    given = settings.given | plain
    described = {k: given[k] for k in Settings.model_fields if k in given and k not in unused}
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
    for parameter in family.parameters[bool(family.fixed_slope) :]:
        sources = [
            source_of(None, parameter, structure, longest, step)
            for step in range(parameter.steps(structure.categories[longest]))
        ]
        words = [in_words(s) if isinstance(s, Distribution | Pooled) else str(s) for s in sources]
        described.setdefault(f"{parameter.group}s", "; ".join(words))
    if settings.draws_slopes:
        described["first_slope"] = first_slope_of(settings) or "like the others"
    return described


def _one_or_each(counts: list[int]) -> int | list[int]:
    return counts[0] if len(set(counts)) == 1 else counts

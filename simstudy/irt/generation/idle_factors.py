"""Refusing a factor of the built-in generator whose levels would all give the same kind of data."""

from collections.abc import Sequence

import numpy as np

from simstudy.contracts import InputError
from simstudy.irt.generation.generator import draw_test
from simstudy.irt.generation.settings import Settings


def check_factors(conditions: Sequence[Settings], factors: Sequence[str]) -> None:
    """Refuse a factor that no condition uses: its levels would differ by chance alone.

    One that some conditions use is fine, as `correlation` is when `traits` is a factor too. A
    constant `correlation` that none uses is refused as well, since `traits` may be forgotten.
    """
    for key in factors:
        if all(why_idle(settings, key) for settings in conditions):
            reason = why_idle(conditions[0], key)
            raise InputError(f"This factor would change nothing. {reason}", key)
    if all("correlation" in each.given and len(each.structure.traits) == 1 for each in conditions):
        raise InputError(str(why_idle(conditions[0], "correlation")), "correlation")


def why_idle(settings: Settings, key: str) -> str | None:
    """Why a setting has no effect beside the others, and the remedy. None if it has one."""
    if key == "correlation" and len(settings.structure.traits) == 1:
        return "One trait has no correlation. Set `traits` to 2 or more, or remove `correlation`."
    if key in settings.passed_over:
        return f"`{settings.model}` does not use `{key}`. Remove it, or choose another model."
    population = settings.latent_structure
    if key == "correlation" and not population.has_correlation_matrix:
        for other in population.settings() & settings.given.keys():
            return f"`{other}` already settles `correlation`. Remove one of them."
    if key == "first_slope" and not settings.draws_slopes:
        return "It replaces a drawn slope, and `slopes` gives them all. Remove one of the two."
    if key in ("item_set", "redraw_items") and not _draws_anything(settings):
        return f"Every item parameter is given, so none is drawn. Remove `{key}`."
    return None


def _draws_anything(settings: Settings) -> bool:
    one, other = (draw_test(settings, np.random.SeedSequence(seed)) for seed in (0, 1))
    same_items = np.array_equal(one.items, other.items)
    same_groups = all(
        map(np.array_equal, one.population.values(), other.population.values(), strict=True)
    )
    return not (same_items and same_groups and np.array_equal(one.covariance, other.covariance))

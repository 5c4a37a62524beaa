"""Statistics of a fit that a study can record beside its estimates."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from typing import Any

import numpy as np

from simstudy.checking import unknown
from simstudy.contracts import Estimate, InputError
from simstudy.irt.assessment.predictive import MOST_PAIRED
from simstudy.irt.catalogue import find_model
from simstudy.irt.data import Structure
from simstudy.irt.estimators.options import Options, SamplerOptions
from simstudy.irt.model import Model
from simstudy.irt.truth.estimate_arrays import stem
from simstudy.irt.truth.recovery import CURVES, RECOVERY
lazy from simstudy.irt.assessment.tables import Assessment, item_fit_summary
lazy from simstudy.irt.estimators.results import Fitted

# The columns of `Assessment.criteria` that each of these outcomes records.
CRITERIA = {
    "loo": ("elpd_loo", "p_loo", "pareto_k_high"),
    "waic": ("elpd_waic", "p_waic"),
    "marginal_likelihood": ("log_marginal_likelihood", "log_marginal_likelihood_mcse"),
    "dic": ("dic", "p_d", "mean_deviance", "deviance_at_mean"),
    "mean_likelihood": ("log_mean_likelihood",),
    "odds_ratios": ("extreme_odds_ratios", "underpredicted_pairs", "overpredicted_pairs"),
    "cpo": ("log_cpo",),
    "chi_square": ("chi_square_p",),
    "log_likelihood": ("log_likelihood",),
    "aic": ("aic", "parameters"),
    "bic": ("bic", "parameters"),
}
ITEM_SETS = ("singles", "pairs", "triples")
# All that each outcome records. `PER_TRAIT` and `PER_PAIR` say which of these take an index.
RECORDS = CRITERIA | {
    "chi_square": (*CRITERIA["chi_square"], "chi_square_rejects"),
    "reliability": ("reliability",),
    "persons": ("reliability", *RECOVERY),
    "curves": CURVES,
    "score_correlations": ("score_correlation",),
    "item_fit": tuple(f"{of}_{s}" for of in ("adjusted_ratio", "misfit_share") for s in ITEM_SETS),
    "geweke": ("geweke_share",),
}
PER_TRAIT, PER_PAIR = RECORDS["persons"], RECORDS["score_correlations"]
LOWEST_IS_BEST = (
    *("dic", "aic", "bic", "extreme_odds_ratios", "person_rmse"),
    *CURVES,
    *RECORDS["item_fit"],
)
HIGHEST_IS_BEST = (
    *("elpd_loo", "elpd_waic", "log_marginal_likelihood", "log_mean_likelihood", "log_cpo"),
    *("log_likelihood", "person_correlation", "true_reliability"),
)
BEST = dict.fromkeys(LOWEST_IS_BEST, "lowest") | dict.fromkeys(HIGHEST_IS_BEST, "highest")
FROM_SCORES = ("persons", "reliability", "score_correlations")
OUTCOMES = (*FROM_SCORES, "curves", *CRITERIA, "item_fit", "geweke")
WITHOUT_INTEGRALS = {*FROM_SCORES, "curves", "geweke"}
NEED_TRAITS = {"persons", "curves"}  # the true ones
NEED_A_MODE = {"aic", "bic"}
NEED_DRAWS = {*CRITERIA, "geweke"} - {"log_likelihood", *NEED_A_MODE}
BETWEEN_ITEMS_ONLY = {"item_fit", "marginal_likelihood"}


def check_outcomes(
    given: Sequence[str] | str, options: Options, outline: Structure | None = None
) -> list[str]:
    """The outcomes that a method asks for. This loads no JAX."""
    wanted: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    for name in wanted:
        if name not in OUTCOMES:
            raise unknown("outcome", name, OUTCOMES, "outcomes")
        if name in NEED_DRAWS and not isinstance(options, SamplerOptions):
            raise InputError(
                f"`{name}` needs posterior draws, and `{options.name}` makes none. Remove the "
                'outcome, or use estimator = "gibbs".',
                "outcomes",
            )
        if name in NEED_A_MODE and isinstance(options, SamplerOptions):
            raise InputError(
                f'`{name}` is of a likelihood at its maximum. Use estimator = "map", or "loo".',
                "outcomes",
            )
        if name not in WITHOUT_INTEGRALS and not find_model(options.model).is_normal:
            raise InputError(
                f"`{name}` needs a normal population, and `{options.model}` has another. Remove "
                "the outcome.",
                "outcomes",
            )
    if isinstance(outline, Structure):
        _check_structure(wanted, options.structure_for(outline))
    return wanted


def check_criterion(
    method: str,
    outcomes: Sequence[str] | str,
    criterion: str,
    best: str,
    models: Sequence[Model] = (),
) -> None:
    """Refuse a selection criterion that these outcomes do not record, or that is upside down.

    ``models`` are what the method fits in the design's conditions, where that is known.
    """
    wanted = outcomes if isinstance(outcomes, list | tuple) else [outcomes]
    name = stem(criterion) if stem(criterion) in (*PER_TRAIT, *PER_PAIR) else criterion
    sources = [outcome for outcome, names in RECORDS.items() if name in names]
    if not sources:
        known = list(dict.fromkeys(chain.from_iterable(RECORDS.values())))
        raise unknown("criterion", criterion, known, None)
    if not any(source in wanted for source in sources):
        raise InputError(
            f'Method `{method}` does not record it. Add "{sources[0]}" to its `outcomes`.'
        )
    if name in (*PER_TRAIT, *PER_PAIR):
        _check_index(method, criterion, models)
    if BEST.get(name, best) != best:
        raise InputError(f'The best model has the {BEST[name]} value. Write "{BEST[name]}".')


def _check_index(method: str, criterion: str, models: Sequence[Model]) -> None:
    """A criterion of a trait, or of a pair, must name one that some condition has."""
    name = stem(criterion)
    if not models:
        if not re.fullmatch(r"\w+\[.+,.+\]" if name in PER_PAIR else r"\w+\[.+\]", criterion):
            example = f"{name}[1,2]" if name in PER_PAIR else f"{name}[1]"
            raise InputError(f'Say of which trait, as in "{example}".')
        return
    recorded = set()
    for model in models:
        if name in PER_TRAIT:
            recorded |= {f"{name}[{ability}]" for ability in model.abilities}
        elif not model.family.has_general_slope:
            recorded |= {f"{name}[{a},{b}]" for a, b in combinations(model.structure.traits, 2)}
    if not recorded:
        raise InputError(f"Method `{method}` has no traits to correlate. Choose another criterion.")
    if criterion not in recorded:
        listed = ", ".join(f'"{label}"' for label in sorted(recorded))
        raise InputError(f"Method `{method}` does not record it. Use one of: {listed}.")


def _check_structure(wanted: Sequence[str], outline: Structure) -> None:
    if "odds_ratios" in wanted and len(outline.items) > MOST_PAIRED:
        raise InputError(
            f"`odds_ratios` serves up to {MOST_PAIRED} items, not {len(outline.items):,}. Remove "
            "the outcome.",
            "outcomes",
        )
    if not outline.is_between:
        for name in sorted(set(wanted) & BETWEEN_ITEMS_ONLY):
            raise InputError(
                f"`{name}` needs every item to measure one trait with weight 1, and these design "
                "vectors do not. Remove the outcome.",
                "outcomes",
            )


def compute_outcomes(
    wanted: Sequence[str], fit: Fitted, rng: np.random.Generator
) -> dict[str, Estimate]:
    """The data set adds those that compare the fit with the truth, when it aligns the two."""
    if not wanted:
        return {}

    _check_structure(wanted, fit.model.structure)
    assessment = Assessment(fit, int(rng.integers(2**63)), "marginal_likelihood" in wanted)
    return {
        name: Estimate(float(value))
        for outcome in wanted
        for name, value in _values(outcome, assessment)
    }


def _values(outcome: str, assessment: Assessment) -> Iterator[tuple[str, float]]:
    if outcome in ("persons", "reliability"):
        for row in assessment.reliability.itertuples():
            yield f"reliability[{row.trait}]", row.reliability
    elif outcome == "score_correlations":  # in size, since a trait's direction is arbitrary
        for row in assessment.correlations.itertuples():
            yield f"score_correlation[{row.trait_1},{row.trait_2}]", abs(row.of_scores)
    elif outcome == "item_fit":
        for row in item_fit_summary(assessment.item_fit, ["kind"]).itertuples():
            yield f"adjusted_ratio_{row.kind}s", row.mean
            yield f"misfit_share_{row.kind}s", row.misfits / row.sets
    elif outcome == "geweke":
        yield "geweke_share", (assessment.estimates["geweke_z"].abs() < 1.96).mean()
    elif outcome in CRITERIA:
        criteria = assessment.criteria.iloc[0]
        yield from ((name, criteria[name]) for name in CRITERIA[outcome])
        if outcome == "chi_square":
            yield "chi_square_rejects", not 0.025 <= criteria["chi_square_p"] <= 0.975

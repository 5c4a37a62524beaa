"""The performance measures of Morris, White and Crowther (2019), and a few more.

A measure is built from *parts*: statistics of one parameter, such as its bias. For several
parameters the parts are averaged first and combined afterwards, so one definition serves a
parameter, a group, and the jackknife's leave-one-out values. Spreads are those of the errors,
not of the estimates, so that the truth may differ between replications.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simstudy.analysis.medians import median_with_shifts
from simstudy.analysis.moments import Array, Contributions, Moments, Sample, Scope, SortedRows, Term


def _covers(rows: SortedRows, target: Array) -> Array:
    unknown = np.isnan(rows.lower) | np.isnan(target)
    return np.where(unknown, np.nan, (rows.lower <= target) & (target <= rows.upper))


def _covers_without_bias(rows: SortedRows) -> Array:
    return _covers(rows, rows.truth + rows.spread(Contributions(rows.error, rows).moments.mean))


def _where_known(values: Array, other: Array) -> Array:
    return np.where(np.isnan(other), np.nan, values)


_ESTIMATES, _SES, _INTERVALS = "estimates", "standard errors", "intervals"
_PAIRS = "pairs with the reference method"
_TESTS = "p-values, or intervals at the level of the test"

USED = Scope(lambda r: r.used, "no estimates")
NULL = Scope(lambda r: r.used & r.is_null, "no truth is the null")
NOT_NULL = Scope(lambda r: r.used & ~r.is_null & ~np.isnan(r.truth), "every truth is the null")


def _rejected(scope: Scope) -> Term:
    return Term(lambda r: np.where(scope.applies(r), r.rejected, np.nan), _TESTS, scope)


ESTIMATE = Term(lambda r: r.estimate, _ESTIMATES)
ERROR = Term(lambda r: r.error, _ESTIMATES)
SQUARED_ERROR = Term(lambda r: r.error**2, _ESTIMATES)
RELATIVE_ERROR = Term(lambda r: r.error / np.where(r.truth == 0, 1, r.truth), _ESTIMATES)
MODEL_VARIANCE = Term(lambda r: _where_known(r.sd**2, r.truth), _SES)
ERROR_WITH_SD = Term(lambda r: _where_known(r.error, r.sd), _SES)
COVERED = Term(lambda r: _covers(r, r.truth), _INTERVALS)
COVERED_WITHOUT_BIAS = Term(_covers_without_bias, _INTERVALS)
WIDTH = Term(lambda r: r.upper - r.lower, _INTERVALS)
ABSOLUTE_ERROR = Term(lambda r: abs(r.error), _ESTIMATES)
PAIRED_ERROR = Term(lambda r: _where_known(r.error, r.of_partner(r.error)), _PAIRS)
REFERENCE_ERROR = Term(lambda r: _where_known(r.of_partner(r.error), r.error), _PAIRS)
ERROR_DIFFERENCE = Term(lambda r: r.error - r.of_partner(r.error), _PAIRS)


@dataclass(frozen=True)
class Statistic:
    """A statistic of one parameter, from the moments of one term."""

    term: Term
    statistic: Callable[[Moments], Array]

    def of(self, each: Contributions, *, with_shifts: bool) -> tuple[Array, Array | None]:
        """Its value in each series, and how leaving out each row would shift that."""
        value = self.statistic(each.moments)
        if not with_shifts:
            return value, None
        return value, self.statistic(each.left_out) - each.rows.spread(value)


@dataclass(frozen=True)
class Median:
    """The median of one term for one parameter. It stands in for a `Statistic`."""

    term: Term

    def of(self, each: Contributions, *, with_shifts: bool) -> tuple[Array, Array | None]:
        return median_with_shifts(each)


@dataclass(frozen=True)
class Obstacle:
    """A state of the truth in which a measure has no meaning."""

    applies: Callable[[SortedRows], Array]
    reason: str


def _truth_varies(rows: SortedRows) -> Array:
    low, high = (extreme.reduceat(rows.truth, rows.starts) for extreme in (np.fmin, np.fmax))
    return high - low > 1e-9 * np.maximum(abs(low), abs(high))


ZERO_TRUTH = Obstacle(lambda r: r.total(r.truth == 0) > 0, "undefined where the truth is zero")
VARYING_TRUTH = Obstacle(
    _truth_varies, "undefined where the truth varies by replication, since biases would cancel"
)


@dataclass(frozen=True)
class Measure:
    """How to compute one measure.

    Attributes
    ----------
    label : its name in figures and tables
    parts : averaged over parameters, then passed to ``combine``
    mcse : the closed-form Monte Carlo SE for a single parameter; without one, the jackknife's
    mcse_terms : what that needs beyond the parts' terms
    finish : turns the value and its SE into those of a function that the jackknife cannot follow
    """

    label: str
    parts: tuple[Statistic | Median, ...]
    mcse: Callable[[Sample], Array] | None = None
    combine: Callable[..., Array] = lambda part: part
    obstacle: Obstacle | None = None
    finish: Callable[[Array, Array], tuple[Array, Array]] | None = None
    proportion: bool = False
    mcse_terms: tuple[Term, ...] = ()

    @property
    def term(self) -> Term:
        """The term whose replications the measure rests on."""
        return self.parts[0].term


def _mean(moments: Moments) -> Array:
    return moments.mean


def _variance(moments: Moments) -> Array:
    return moments.variance


def _root_mean(moments: Moments) -> Array:
    return np.sqrt(np.maximum(moments.mean, 0))


def _floor(errors: Moments) -> Array:
    """What an unbiased estimator would score as absolute bias: the mean of a folded normal."""
    return np.sqrt(errors.variance * 2 / (np.pi * errors.n))


def _squared_bias(errors: Moments) -> Array:
    """Unbiased for the squared bias, and therefore sometimes negative."""
    return errors.mean**2 - errors.variance / errors.n


def _average(label: str, term: Term, obstacle: Obstacle | None = None) -> Measure:
    return Measure(
        label, (Statistic(term, _mean),), lambda s: s[term].standard_error, obstacle=obstacle
    )


def _proportion(label: str, term: Term) -> Measure:
    def mcse(sample: Sample) -> Array:
        return np.sqrt(sample[term].mean * (1 - sample[term].mean) / sample[term].n)

    return Measure(label, (Statistic(term, _mean),), mcse, proportion=True)


def _root_mcse(squares: Moments) -> Array:
    """The delta-method SE of the root of a mean square."""
    return np.where(squares.mean == 0, 0.0, squares.standard_error / (2 * np.sqrt(squares.mean)))


def _spread_mcse(spread: Array, errors: Moments) -> Array:
    """The normal-theory SE of a multiple of the errors' standard deviation."""
    return spread / np.sqrt(2 * (errors.n - 1))


def _relative_se_error_mcse(sample: Sample) -> Array:
    model, errors = sample[MODEL_VARIANCE], sample[ERROR_WITH_SD]
    variance = _root_mcse(model) ** 2 + model.mean / (2 * (errors.n - 1))
    return 100 * np.sqrt(variance / errors.variance)


def _precision_gain_mcse(sample: Sample) -> Array:
    method, reference = sample[PAIRED_ERROR], sample[REFERENCE_ERROR]
    covariance = (method.variance + reference.variance - sample[ERROR_DIFFERENCE].variance) / 2
    unexplained = np.maximum(method.variance * reference.variance - covariance**2, 0)
    return 200 * np.sqrt(unexplained * reference.variance / method.variance**3 / (method.n - 1))


def _squared_bias_mcse(sample: Sample) -> Array:
    noise = sample[ERROR].standard_error ** 2
    return np.sqrt(4 * np.maximum(_squared_bias(sample[ERROR]), 0) * noise + 2 * noise**2)


def _root_cut_at_zero(square: Array, mcse: Array) -> tuple[Array, Array]:
    """The SE uses the root's slope across one SE each way: the delta method, but finite at zero."""
    square = np.maximum(square, 0)
    ends = np.sqrt(np.maximum(square - mcse, 0)) + np.sqrt(square + mcse)
    return np.sqrt(square), np.where(mcse == 0, 0.0, mcse / ends)


def _ratio(numerator: Array, denominator: Array) -> Array:
    return np.where(denominator > 0, numerator / denominator, np.nan)


#: It is no average over parameters, so `analysis.correlation` computes it.
CORRELATION = Measure("Correlation with the truth", ())

MEASURES: dict[str, Measure] = {
    "mean": _average("Mean", ESTIMATE),
    "bias": _average("Bias", ERROR),
    "relative_bias": _average("Relative bias", RELATIVE_ERROR, ZERO_TRUTH),
    "empirical_se": Measure(
        "Empirical SE",
        (Statistic(ERROR, _variance),),
        lambda s: _spread_mcse(np.sqrt(s[ERROR].variance), s[ERROR]),
        np.sqrt,
    ),
    "model_se": Measure(
        "Model SE",
        (Statistic(MODEL_VARIANCE, _mean),),
        lambda s: _root_mcse(s[MODEL_VARIANCE]),
        np.sqrt,
    ),
    "relative_se_error": Measure(
        "Relative error of the SE (%)",
        (Statistic(MODEL_VARIANCE, _mean), Statistic(ERROR_WITH_SD, _variance)),
        _relative_se_error_mcse,
        lambda model, empirical: 100 * (np.sqrt(_ratio(model, empirical)) - 1),
    ),
    "mse": _average("MSE", SQUARED_ERROR),
    "rmse": Measure(
        "RMSE", (Statistic(SQUARED_ERROR, _mean),), lambda s: _root_mcse(s[SQUARED_ERROR]), np.sqrt
    ),
    "precision_gain": Measure(
        "Precision gain (%)",
        (Statistic(PAIRED_ERROR, _variance), Statistic(REFERENCE_ERROR, _variance)),
        _precision_gain_mcse,
        lambda method, reference: 100 * (_ratio(reference, method) - 1),
        mcse_terms=(ERROR_DIFFERENCE,),
    ),
    "coverage": _proportion("Coverage", COVERED),
    "bias_eliminated_coverage": _proportion("Bias-eliminated coverage", COVERED_WITHOUT_BIAS),
    "interval_width": _average("Interval width", WIDTH),
    "power": _proportion("Power", _rejected(NOT_NULL)),
    "type_1_error": _proportion("Type I error", _rejected(NULL)),
    "rejection_rate": _proportion("Rejection rate", _rejected(USED)),
    "median_bias": Measure("Median bias", (Median(ERROR),)),
    "median_absolute_error": Measure("Median absolute error", (Median(ABSOLUTE_ERROR),)),
    "mean_absolute_bias": Measure(
        "Mean absolute bias",
        (Statistic(ERROR, lambda errors: abs(errors.mean)),),
        lambda s: s[ERROR].standard_error,
        obstacle=VARYING_TRUTH,
    ),
    "bias_noise_floor": Measure(
        "Noise floor",
        (Statistic(ERROR, _floor),),
        lambda s: _spread_mcse(_floor(s[ERROR]), s[ERROR]),
        obstacle=VARYING_TRUTH,
    ),
    "corrected_squared_bias": Measure(
        "Noise-corrected squared bias",
        (Statistic(ERROR, _squared_bias),),
        _squared_bias_mcse,
        obstacle=VARYING_TRUTH,
    ),
    "corrected_bias": Measure(
        "Noise-corrected bias",
        (Statistic(ERROR, _squared_bias),),
        _squared_bias_mcse,
        obstacle=VARYING_TRUTH,
        finish=_root_cut_at_zero,
    ),
    "mean_rmse": Measure(
        "Mean RMSE", (Statistic(SQUARED_ERROR, _root_mean),), lambda s: _root_mcse(s[SQUARED_ERROR])
    ),
    "correlation": CORRELATION,
}

#: Measures that repeat others, or have no meaning, in a table that has one row per parameter.
GROUP_ONLY = ("mean_absolute_bias", "bias_noise_floor", "mean_rmse", "correlation")

#: The measures of a test, which need no estimate.
RATES = ("type_1_error", "power", "rejection_rate")

#: Measures that cannot be negative, beside the proportions.
SIZES = (
    "empirical_se", "model_se", "mse", "rmse", "interval_width", "mean_absolute_bias",
    "bias_noise_floor", "corrected_bias", "mean_rmse", "median_absolute_error",
)  # fmt: skip

#: The notes of cells that a measure is not about.
OUT_OF_SCOPE = (NULL.reason, NOT_NULL.reason)

#: Measures that are compared between methods unless others are named.
CONTRASTED = (
    "mean", "bias", "mean_absolute_bias", "rmse", "mean_rmse", "coverage", "interval_width",
    "power", "type_1_error",
)  # fmt: skip

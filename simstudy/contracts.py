"""The records and protocols that the parts of simstudy exchange.

A study needs two callables: a generator that makes a `Dataset`, and an estimator that turns
its ``data`` into estimates. Built-in ones and researchers' own follow the same contracts.
"""

from __future__ import annotations  # so that signatures can be shown without loading NumPy

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

if TYPE_CHECKING:  # a dataclass would load a lazy import that its fields name
    import numpy as np
    import pandas as pd
    from numpy.typing import ArrayLike, NDArray

type Truth = Mapping[str, ArrayLike]
type Estimates = Mapping[str, Estimate | ArrayLike]

#: How a fit can end, and the numbers of each estimate. The store and the analysis share both.
STATUSES = ("ok", "unconverged", "failed")
NUMBERS = ("truth", "estimate", "sd", "lower", "upper", "p_value")
#: The keys of a design's ``[report]`` that change what a measure is.
SUMMARY_CHOICES = ("unconverged", "null", "test", "alpha")


class InputError(ValueError):
    """A mistake in the user's input. The message names the cause and the remedy.

    Parameters
    ----------
    message : the cause and the remedy.
    key : the setting or option at fault, so that the caller can say where it stands.
    """

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class Variant(TypedDict):
    """What a method that ``vary`` made stands for: the design's method, and the options' labels."""

    method: str
    options: dict[str, Any]


class Streams(Protocol):
    """A generator's two sources of randomness."""

    @property
    def fixed(self) -> np.random.Generator:
        """Starts in the same state in every replication and condition of a study."""

    @property
    def fresh(self) -> np.random.Generator:
        """Differs from one replication to the next."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """A point estimate with its standard error (or posterior SD), interval and p-value.

    Parameters
    ----------
    value : a number or an array. One named ``beta`` stands for ``beta[1]``, ``beta[2]``, and so on.
    sd : one for each value, or one for all.
    lower, upper : the interval; by default the normal one that ``sd`` gives.
    group : collects parameters for averaging; by default the name before any bracket.
    p_value : of the test that the truth is the null. A test needs no ``value``.
    """

    value: ArrayLike | None = None
    sd: ArrayLike | None = None
    lower: ArrayLike | None = None
    upper: ArrayLike | None = None
    group: str | None = None
    p_value: ArrayLike | None = None


@dataclass(frozen=True, slots=True)
class Estimation:
    """What an estimator returns when it has more to say than its estimates.

    Parameters
    ----------
    estimates : by name. Parameters fixed for identification are left out. An estimate that has
        no truth, such as a reliability, is an outcome: it is summarised by its mean.
    converged : False marks the fit ``unconverged``.
    diagnostics : numbers that become columns of the fits table, such as ``rhat_max``.
    scale : names the reporting scale. Contrasts across different scales are labelled.
    draws : posterior draws by name, each (chains, draws). Used for calibration; not stored.
    detail : anything that the data set's ``align`` needs. Not stored.
    """

    estimates: Estimates
    converged: bool = True
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    scale: str | None = None
    draws: Mapping[str, NDArray[Any]] | None = None
    detail: Any = None


@dataclass(frozen=True, slots=True)
class Dataset:
    """One simulated data set. The estimator receives ``data`` and nothing else.

    Parameters
    ----------
    data : anything that `copy.deepcopy` can copy. Each method gets its own copy.
    truth : the true values by name, each a number or an array.
    align : runs after the estimator. It resolves what data cannot identify, such as the direction
        of a trait, and returns the estimation with the truth on the same scale. Data whose type
        has ``align_fit(dataset, estimation)``, as item responses do, see to that themselves.
    """

    data: Any
    truth: Truth
    align: Callable[[Estimation], tuple[Estimation, Truth]] | None = None


class Generator(Protocol):
    """Makes one data set. The condition's settings arrive as keywords.

    Optional attributes:

    ``validate(settings) -> outline``
        Raises `InputError` for bad settings, quickly and without loading JAX. What it returns
        goes to the estimators' ``validate``.
    ``check_factors(conditions, factors)``
        Raises `InputError` for a factor that none of the conditions' settings makes use of.
    ``describe(settings) -> mapping``
        Every setting in force, for the report. By default, those given and the signature's own.
    ``version``
        Stands in the fingerprint in place of the code. It changes whenever results would.
    ``paths``
        The settings that name a file or folder, even when they do not look like a path.
    """

    def __call__(self, streams: Streams, /, **settings: Any) -> Dataset: ...


class Estimator(Protocol):
    """Fits one data set. The method's options arrive as keywords.

    Optional attributes:

    ``validate(options, outline)``
        Raises `InputError` for bad options, or for data that the generator's outline (None
        where it gives none) shows to be unsuitable. It loads no JAX.
    ``check_criterion(method, options, criterion, best)``
        Raises `InputError` if the method would not return a selection criterion, or if its best
        value is not the "highest" or "lowest" that the design says.
    ``needs_outline``
        If true, and the generator gives no outline, the first data set is made before the study
        starts, and its data's ``outline_dataset(dataset)`` is taken. ``check_criterion`` then also
        gets the conditions' outlines.
    ``version``
        As for a `Generator`.
    ``given(dataset, options) -> data``
        For a method that takes part of the truth as known: what it receives in place of the data.
    ``describe(options, outline) -> mapping``
        As for a `Generator`.
    ``prepare(device)``
        Runs once in each process before its first fit, with "cpu" or "gpu". Raises
        `InputError` when that device is missing.
    ``batch(datasets, rngs, **options) -> list``
        Fits the data of several replications of one condition at once, to fill a GPU.
    ``stream(datasets, rngs, slots, **options) -> iterator``
        In place of ``batch``: fits ``slots`` of them at a time, and yields each one's position and
        result as it ends.
    """

    def __call__(
        self, data: Any, rng: np.random.Generator, /, **options: Any
    ) -> Estimates | Estimation: ...


class StoredStudy(Protocol):
    """Stored results as the analysis sees them: only what the current design asks for."""

    @property
    def factors(self) -> Mapping[str, Sequence[Any]]:
        """Each factor's levels as they appear in tables, in the design's order."""

    @property
    def methods(self) -> Sequence[str]:
        """The methods' names, in the design's order."""

    @property
    def manifest(self) -> Mapping[str, Any]:
        """The design (under "design", shaped like its file) and the runs' provenance.

        It may have each `Variant` under "variants", and the "settings" in force.
        """

    def state(self) -> str:
        """A hash that changes whenever anything that the tables or the report show does."""

    def progress(self) -> pd.DataFrame:
        """Counts by condition and method: planned, ok, unconverged, failed and pending."""

    def fits(self) -> pd.DataFrame:
        """One row per finished fit."""

    def remarks(self) -> list[str]:
        """What a reader must know before trusting the numbers, in sentences."""

    def estimate_chunks(self) -> Iterator[pd.DataFrame]:
        """One row per fit and parameter, in pieces that each hold whole conditions.

        Beside the documented columns, each row has its fit's ``status``.
        """

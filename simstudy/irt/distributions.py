"""Distributions as a design file states them. One statement serves generators and priors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import lgamma, log, pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.unconstraining import Array, Bounds


class Kind(NamedTuple):
    """A kind of distribution: its arguments with their defaults, its draws and its density."""

    arguments: Mapping[str, float | None]
    draw: Callable[..., NDArray[np.float64]]  # (NumPy generator, size, *arguments)
    log_kernel: Callable[..., Array]  # (array library, x, *arguments), within the bounds
    log_normaliser: Callable[..., float]  # (*arguments): of the kernel's integral


def _log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


KINDS = {
    "normal": Kind(
        {"mean": 0.0, "sd": None},
        lambda rng, n, mean, sd: rng.normal(mean, sd, n),
        lambda xp, x, mean, sd: -(((x - mean) / sd) ** 2) / 2,
        lambda mean, sd: log(sd * sqrt(2 * pi)),
    ),
    "lognormal": Kind(
        {"mean": 0.0, "sd": None},  # of the logarithm
        lambda rng, n, mean, sd: rng.lognormal(mean, sd, n),
        lambda xp, x, mean, sd: -(((xp.log(x) - mean) / sd) ** 2) / 2 - xp.log(x),
        lambda mean, sd: log(sd * sqrt(2 * pi)),
    ),
    "half-normal": Kind(
        {"sd": None},
        lambda rng, n, sd: np.abs(rng.normal(0, sd, n)),
        lambda xp, x, sd: -((x / sd) ** 2) / 2,
        lambda sd: log(sd * sqrt(pi / 2)),
    ),
    "student-t": Kind(
        {"df": None, "mean": 0.0, "scale": None},
        lambda rng, n, df, mean, scale: mean + scale * rng.standard_t(df, n),
        lambda xp, x, df, mean, scale: -(df + 1) / 2 * xp.log1p(((x - mean) / scale) ** 2 / df),
        lambda df, mean, scale: log(scale * sqrt(df)) + _log_beta(df / 2, 1 / 2),
    ),
    "uniform": Kind(
        {"low": None, "high": None},
        lambda rng, n, low, high: rng.uniform(low, high, n),
        lambda xp, x, low, high: xp.zeros_like(x),
        lambda low, high: log(high - low),
    ),
    "gamma": Kind(
        {"shape": None, "rate": None},
        lambda rng, n, shape, rate: rng.gamma(shape, 1 / rate, n),
        lambda xp, x, shape, rate: (shape - 1) * xp.log(x) - rate * x,
        lambda shape, rate: lgamma(shape) - shape * log(rate),
    ),
    "beta": Kind(
        {"a": None, "b": None, "low": 0.0, "high": 1.0},
        lambda rng, n, a, b, low, high: low + (high - low) * rng.beta(a, b, n),
        lambda xp, x, a, b, low, high: (a - 1) * xp.log(x - low) + (b - 1) * xp.log(high - x),
        lambda a, b, low, high: _log_beta(a, b) + (a + b - 1) * log(high - low),
    ),
}
UNBOUNDED_KINDS = ("normal", "student-t")
POSITIVE_ARGUMENTS = {"sd", "scale", "df", "shape", "rate", "a", "b"}


@dataclass(frozen=True)
class Distribution:
    """A distribution for a prior or a generator, such as ``Distribution("normal", (0, 2))``.

    Parameters
    ----------
    kind : "normal", "lognormal", "half-normal", "student-t", "uniform", "gamma" or "beta".
    arguments : all of that kind's, in the order of the manual's list of distributions.
    """

    kind: str
    arguments: tuple[float, ...]

    @classmethod
    def from_table(cls, table: Mapping[str, Any], key: str, mean: float = 0.0) -> Distribution:
        """Read ``{distribution = "normal", sd = 2}``. ``mean`` stands in for an omitted one."""
        name = table.get("distribution")
        if not isinstance(name, str) or name.lower() not in KINDS:
            raise InputError(f"Set `distribution` to one of {', '.join(KINDS)}, not {name!r}.", key)
        name = name.lower()
        defaults = dict(KINDS[name].arguments)
        if "mean" in defaults and name != "lognormal":
            defaults["mean"] = mean
        given: dict[str, Any] = defaults | {k: v for k, v in table.items() if k != "distribution"}
        for argument, value in given.items():
            if argument not in defaults:
                takes = ", ".join(defaults)
                raise InputError(f"A {name} distribution takes {takes}, not `{argument}`.", key)
            if not is_number(value):
                raise InputError(f"Give the {name} distribution's `{argument}` as a number.", key)
            if argument in POSITIVE_ARGUMENTS and value <= 0:
                raise InputError(f"`{argument}` is {value}; make it greater than 0.", key)
        if "low" in given and given["low"] >= given["high"]:
            raise InputError("Make `low` smaller than `high`.", key)
        return cls(name, tuple(float(value) for value in given.values()))

    @property
    def named(self) -> dict[str, float]:
        return dict(zip(KINDS[self.kind].arguments, self.arguments, strict=True))

    @property
    def bounds(self) -> tuple[float, float]:
        low = 0.0 if self.kind in {"lognormal", "half-normal", "gamma"} else -np.inf
        return self.named.get("low", low), self.named.get("high", np.inf)

    @property
    def is_symmetric(self) -> bool:
        """Whether x and −x are equally likely."""
        low, high = self.bounds
        named = self.named
        return low == -high and not named.get("mean") and named.get("a") == named.get("b")

    def draw(self, rng: np.random.Generator, size: int) -> NDArray[np.float64]:
        return KINDS[self.kind].draw(rng, size, *self.arguments)


class Density(NamedTuple):
    """Distributions of one kind as arrays, which compiled code takes as data."""

    kind: str
    numbers: Array  # (3 + arguments, ...): the bounds, the log normaliser and the arguments

    @classmethod
    def of(cls, distributions: Any) -> Density:
        """From one `Distribution`, or an array of them."""
        table = np.asarray(distributions, object)
        kind = table.flat[0].kind
        numbers = [
            (*one.bounds, KINDS[kind].log_normaliser(*one.arguments), *one.arguments)
            for one in table.flat
        ]
        return cls(kind, np.transpose(numbers).reshape(-1, *table.shape))

    @property
    def bounds(self) -> Bounds:
        return Bounds(self.numbers[0], self.numbers[1])

    def log(self, x: Array) -> Array:
        """−∞ outside the bounds, where values spoil no gradient."""
        xp, log_kernel = x.__array_namespace__(), KINDS[self.kind].log_kernel
        low, high, log_normaliser, *arguments = self.numbers
        if self.kind in UNBOUNDED_KINDS:
            return log_kernel(xp, x, *arguments) - log_normaliser
        inside = (low < x) & (x < high)
        safe = xp.where(inside, x, xp.minimum(low + 1, (low + high) / 2))
        return xp.where(inside, log_kernel(xp, safe, *arguments) - log_normaliser, -np.inf)


@dataclass(frozen=True)
class Pooled:
    """A prior that learns the centre and spread of one kind of parameter from a trait's items.

    The parameter (its logarithm, if it is positive) is Student t with ``df`` degrees of freedom
    around a centre. That centre is normal with the given ``mean`` and ``sd``. The t's scale is
    lognormal around ``spread``, with log SD ``spread_sd``. `Pooling` says how the locations and
    thresholds of unfolding items differ from that.
    """

    mean: float
    sd: float
    spread: float
    spread_sd: float | None = None
    df: float | None = None

    def numbers(self, positive: bool) -> tuple[float, float, float, float, float]:
        """The fields, with defaults filled in.

        Heavy tails and a vague spread keep an unusual item from being pulled to the others. On a
        log scale they would allow absurd slopes, which nearly error-free data cannot rule out.
        """
        spread_sd, df = (0.25, 100) if positive else (0.7, 4)
        given = self.mean, self.sd, self.spread, self.spread_sd or spread_sd, self.df or df
        return tuple(map(float, given))  # type: ignore[return-value]


@dataclass(frozen=True)
class Flat:
    """No prior: with it, marginal MAP is maximum likelihood."""

    bounds: tuple[float, float] = (-np.inf, np.inf)


Prior = Distribution | Pooled | Flat


def is_number(value: object) -> bool:
    real = isinstance(value, int | float | np.integer | np.floating)
    return real and not isinstance(value, bool) and bool(np.isfinite(value))


def at_step(table: Mapping[str, Any], step: int, steps: int, key: str) -> dict[str, Any]:
    """A table whose arguments may be lists with one value per threshold, at one threshold."""
    for argument, value in table.items():
        if isinstance(value, list | tuple) and len(value) != steps:
            raise InputError(
                f"`{argument}` lists {len(value)} values, but an item has {steps} of this "
                "parameter. Give one number, or one for each.",
                key,
            )
    return {k: v[step] if isinstance(v, list | tuple) else v for k, v in table.items()}

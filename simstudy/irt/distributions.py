"""Distributions as a design file states them. One statement serves generators and priors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError


class Kind(NamedTuple):
    """A kind of distribution: its arguments with their defaults, and its two implementations."""

    arguments: Mapping[str, float | None]
    draw: Callable[..., NDArray[np.float64]]  # (NumPy generator, size, *arguments)
    build: Callable[..., Any]  # (numpyro.distributions, *arguments)


KINDS = {
    "normal": Kind(
        {"mean": 0.0, "sd": None},
        lambda rng, n, mean, sd: rng.normal(mean, sd, n),
        lambda dist, mean, sd: dist.Normal(mean, sd),
    ),
    "lognormal": Kind(
        {"mean": 0.0, "sd": None},  # of the logarithm
        lambda rng, n, mean, sd: rng.lognormal(mean, sd, n),
        lambda dist, mean, sd: dist.LogNormal(mean, sd),
    ),
    "half-normal": Kind(
        {"sd": None},
        lambda rng, n, sd: np.abs(rng.normal(0, sd, n)),
        lambda dist, sd: dist.HalfNormal(sd),
    ),
    "student-t": Kind(
        {"df": None, "mean": 0.0, "scale": None},
        lambda rng, n, df, mean, scale: mean + scale * rng.standard_t(df, n),
        lambda dist, df, mean, scale: dist.StudentT(df, mean, scale),
    ),
    "uniform": Kind(
        {"low": None, "high": None},
        lambda rng, n, low, high: rng.uniform(low, high, n),
        lambda dist, low, high: dist.Uniform(low, high),
    ),
    "gamma": Kind(
        {"shape": None, "rate": None},
        lambda rng, n, shape, rate: rng.gamma(shape, 1 / rate, n),
        lambda dist, shape, rate: dist.Gamma(shape, rate),
    ),
    "beta": Kind(
        {"a": None, "b": None, "low": 0.0, "high": 1.0},
        lambda rng, n, a, b, low, high: low + (high - low) * rng.beta(a, b, n),
        lambda dist, a, b, low, high: dist.TransformedDistribution(
            dist.Beta(a, b),
            dist.transforms.AffineTransform(low, high - low, dist.constraints.unit_interval),
        ),
    ),
}
POSITIVE_ARGUMENTS = {"sd", "scale", "df", "shape", "rate", "a", "b"}


@dataclass(frozen=True)
class Distribution:
    """One of `KINDS`, with its arguments in order: ``Distribution("normal", (0, 2))``."""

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


Prior = Distribution | Pooled | Flat


def is_number(value: object) -> bool:
    real = isinstance(value, int | float | np.integer | np.floating)
    return real and not isinstance(value, bool) and bool(np.isfinite(value))  # type: ignore[call-overload]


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

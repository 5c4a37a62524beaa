"""A researcher's model as the posterior density of any data set of one shape."""

import hashlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_uniform
from numpyro.infer.util import constrain_fn, potential_energy

from simstudy.contracts import InputError
from simstudy.design.code.values import Values
from simstudy.design.identity import key_of
from simstudy.mcmc.compilation import PROGRAMS_IN_MEMORY

type Sites = dict[str, Array]
type Model = Callable[..., Any]


class RecompilingWarning(UserWarning):
    """A model needs the values of some data in order to be compiled."""


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """The static part of a compiled program, which recognises it by its ``repr``.

    Attributes
    ----------
    constants : the keywords that shape the code, such as a plate's size. The others are data.
    latent : the shape and type of each sampled site, in coordinates without bounds.
    digest : of the traced computation, so whatever the model takes from its module counts too.
    """

    model: Model
    constants: Mapping[str, Any]
    latent: Mapping[str, jax.ShapeDtypeStruct] = field(default_factory=dict)
    digest: str = ""

    def __repr__(self) -> str:
        return f"Posterior({self.digest})"

    def potential(self, data: Mapping[str, Any], position: Sites) -> Array:
        """The negative log density."""
        return potential_energy(self.model, (), {**self.constants, **data}, position)

    def sites(self, data: Mapping[str, Any], position: Sites) -> Sites:
        """The values of the sampled and the deterministic sites."""
        keywords = {**self.constants, **data}
        return constrain_fn(self.model, (), keywords, position, return_deterministic=True)


@dataclass(frozen=True)
class _Keywords:
    """Keywords that are equal to others, for a cache, if they have the same ``summary``."""

    values: Mapping[str, Any] = field(compare=False)
    summary: tuple[Any, ...]


def posterior_of(model: Model, keywords: Mapping[str, Any]) -> tuple[Posterior, dict[str, Any]]:
    """The posterior, which is one object for all like data sets, and the data that it takes."""
    numbers = {key: _as_numbers(key, value) for key, value in keywords.items()}
    data = {key: value for key, value in numbers.items() if value is not None}
    keywords = {k: data[k] if np.ndim(data.get(k)) else value for k, value in keywords.items()}
    shapes = tuple((key, value.shape, value.dtype.name) for key, value in data.items())

    def with_values_of(constant: Any) -> _Keywords:
        return _Keywords(keywords, (shapes, *((k, _summary(keywords[k])) for k in constant)))

    needed = _needed_as_constants(model, with_values_of([k for k in keywords if k not in data]))
    constant = [key for key in keywords if key not in data or key in needed]
    posterior = _traced(model, with_values_of(constant))
    return posterior, {key: value for key, value in data.items() if key not in needed}


def forget_models() -> None:
    """What a model takes from its module may have changed, as it does in a notebook."""
    _needed_as_constants.cache_clear()
    _traced.cache_clear()


def _as_numbers(key: str, value: Any) -> np.ndarray | None:
    """None for a value that is not made of numbers, and for a flag."""
    if np.ma.is_masked(value):
        raise InputError(f"`{key}` has masked values, which JAX would use. Pass the mask apart.")
    is_listed = isinstance(value, list) and all(np.shape(v) == np.shape(value[0]) for v in value)
    if isinstance(value, bool) or not (
        is_listed or np.isscalar(value) or hasattr(value, "__array__")
    ):
        return None
    array = np.asarray(value)
    return array if array.dtype.kind in "biuf" else None


def _summary(value: Any) -> Any:
    """Equal only for equal values."""
    return key_of(Values("", value, Path()).parts)


def _data_shapes(keywords: _Keywords, constant: set[str]) -> dict[str, jax.ShapeDtypeStruct]:
    return {
        key: jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(kind))
        for key, shape, kind in keywords.summary[0]
        if key not in constant
    }


@lru_cache(PROGRAMS_IN_MEMORY)
def _needed_as_constants(model: Model, keywords: _Keywords) -> set[str]:
    """The numbers without whose values the model cannot be traced."""
    candidates = _data_shapes(keywords, set())

    def can_trace(constant: set[str]) -> bool:
        try:
            _latent_sites(model, keywords.values, _data_shapes(keywords, constant))
        except Exception:  # JAX has several for this. Any other comes again with all as constants.
            return False
        return True

    if can_trace(set()):
        return set()
    needed = set(candidates)
    for key in sorted(candidates, key=lambda key: -candidates[key].size):
        if can_trace(needed - {key}):
            needed.remove(key)
    return needed


def _latent_sites(
    model: Model, keywords: Mapping[str, Any], data: Mapping[str, jax.ShapeDtypeStruct]
) -> dict[str, jax.ShapeDtypeStruct]:
    def positions(data: Mapping[str, Array]) -> Sites:
        started = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_uniform)
        sites = handlers.trace(started).get_trace(**{**keywords, **data})
        return {
            name: biject_to(site["fn"].support).inv(site["value"]) for name, site in _sampled(sites)
        }

    return jax.eval_shape(positions, data)


def _sampled(sites: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The latent sites of a model's trace, or an `InputError` if NUTS would not fit it as meant."""
    samples = {name: site for name, site in sites.items() if site["type"] == "sample"}
    latent = [(name, site) for name, site in samples.items() if not site["is_observed"]]
    if len(latent) == len(samples):
        raise InputError("the model observes nothing. Put its `obs=` among the data's keywords.")
    if not latent:
        raise InputError("the model has no parameters. Draw them with numpyro.sample.")
    for name, site in latent:
        if site["fn"].support.is_discrete:
            raise InputError(
                f"NUTS cannot sample the discrete site `{name}`. Sum it out, as "
                "MixtureSameFamily does, or give it its `obs=`."
            )
    for name, site in sites.items():
        if site["type"] == "param":
            raise InputError(f"NUTS would leave the param `{name}` as it is. Give it a prior.")
    return latent


@lru_cache(PROGRAMS_IN_MEMORY)
def _traced(model: Model, keywords: _Keywords) -> Posterior:
    constants = {key: keywords.values[key] for key, _ in keywords.summary[1:]}
    data = _data_shapes(keywords, set(constants))
    posterior = Posterior(model, constants, _latent_sites(model, constants, data))

    def everything(data: Mapping[str, Array], position: Sites) -> Any:
        density = jax.value_and_grad(posterior.potential, argnums=1)(data, position)
        return density, posterior.sites(data, position)

    lowered = jax.jit(everything, keep_unused=True).lower(data, posterior.latent)
    digest = hashlib.sha256(f"{lowered.in_tree} {lowered.out_tree} {lowered.as_text()}".encode())
    for array in lowered._lowering.const_args:  # the large constants, which the text leaves out
        digest.update(np.asarray(array).tobytes())
    for key, value in constants.items():
        if any(
            _as_numbers(key, leaf) is not None and np.ndim(leaf) for leaf in jax.tree.leaves(value)
        ):
            warnings.warn(
                f"The model needs the values of `{key}` to be compiled, so it is compiled again "
                "whenever they change. Give each array its own keyword, use jax.numpy on it, and "
                "pass any size as a whole number.",
                RecompilingWarning,
                stacklevel=1,
            )
    return replace(posterior, digest=digest.hexdigest())

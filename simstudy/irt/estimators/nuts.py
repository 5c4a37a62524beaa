"""The same model as an ordinary NumPyro program over persons and items, fitted by NUTS.

It is the reference for the lattice sampler, and it also fits items that measure several traits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from numpyro.infer import NUTS
from numpyro.infer.hmc import HMCState
from numpyro.infer.util import constrain_fn, unconstrain_fn

from simstudy.irt import densities
from simstudy.irt.abilities import factor_root, general_given, with_composite
from simstudy.irt.data import MISSING, Responses
from simstudy.irt.distributions import KINDS
from simstudy.irt.estimators.chains import BLOCK, Block, Run, disperse, record_block
from simstudy.irt.estimators.options import NutsOptions
from simstudy.irt.estimators.position import Position
from simstudy.irt.estimators.progress import announce
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.runtime import compiled, draw_keys, stack
from simstudy.irt.estimators.start import Mode, find_modes
from simstudy.irt.model import Model
from simstudy.irt.priors.pooling import Pools

STRAY_SHARE = 0.001  # of the draws, that may diverge in a fit that counts as converged


def sample_items(model: Model) -> Array:
    """Unconstrained item parameters (rows, traits, slots), from their priors and on their scale."""
    values = model.roles.constrain(jnp.asarray(model.fixed * model.fixed_log_slopes))
    for kind, mask, arguments in densities.stated_priors(model):
        prior = KINDS[kind].build(dist, *(argument[mask] for argument in arguments))
        values = values.at[mask].set(numpyro.sample(kind, prior))
    items = model.roles.unconstrain(values)
    if model.pooled.any():
        # These sites' own densities are masked, since the pooled prior is not one of NumPyro's.
        pooling, used = model.pooling, model.pooling.used.flat()
        drawn = numpyro.sample("pools", dist.Normal().expand([used.sum()]).mask(False))
        pools = Pools.from_flat(jnp.asarray(pooling.mean.flat()).at[used].set(drawn))
        drawn = numpyro.sample("pooled", dist.Normal().expand([model.pooled.sum()]).mask(False))
        items = items.at[model.pooled].set(drawn)
        numpyro.factor("pools' prior", densities.pool_log_prior(model, pools).sum())
        numpyro.factor("pooled prior", densities.pooled_log_prior(model, items, pools).sum())
    return items


def sample_covariance_root(model: Model) -> Array:
    """A root of the abilities' covariance, from its prior: (abilities, sources).

    Without a general ability it is the Cholesky factor.
    """
    traits, scale = model.traits, densities.WISHART_SCALE
    root = jnp.eye(traits)
    if model.loadings:
        loadings = numpyro.sample("loadings", densities.loading_prior(model))
        root = factor_root(loadings * np.ones(traits), 1)
    elif model.additive:
        r = jnp.zeros(traits)
        if model.general_correlations:
            r = numpyro.sample("general_correlations", dist.Uniform(-1, 1).expand([traits]))
        root = factor_root(r, jnp.sqrt(1 - r**2))
    elif model.wishart and model.has_correlations:
        root = numpyro.sample("wishart", dist.InverseWishartCholesky(traits, scale * root))
    elif model.wishart:
        root *= jnp.sqrt(
            numpyro.sample("variance", dist.InverseGamma(0.5, scale / 2).expand([traits]))
        )
    else:
        if model.has_correlations:
            root = numpyro.sample("correlation", dist.LKJCholesky(traits, 1.0))
        if model.marker:
            prior = dist.LogNormal(*densities.TRAIT_SD_PRIOR.arguments).expand([traits])
            root *= numpyro.sample("sd", prior)[:, None]
    if model.weights:
        root = with_composite(model.weights, root)
    return numpyro.deterministic("root", root)


def covariance_sites(model: Model, covariance: Array) -> dict[str, Array]:
    """The values of `sample_covariance_root`'s sites that give this covariance, among others."""
    traits = model.traits
    root = jnp.linalg.cholesky(covariance[:traits, :traits])
    sd = jnp.sqrt(covariance.diagonal()[:traits])
    return {
        "wishart": root,
        "variance": sd**2,
        "sd": sd,
        "correlation": root / sd[:, None],
        "loadings": covariance[: model.loadings, -1],
        "general_correlations": covariance[:traits, -1],
    }


def program(model: Model, indicators: Array) -> None:
    """The NumPyro model. ``indicators`` is `Responses.indicators`."""
    structure = model.structure
    items, root = sample_items(model), sample_covariance_root(model)
    if model.loadings:
        log_sd = jnp.log((root[: model.traits] ** 2).sum(1, keepdims=True)) / 2
        items = model.roles.rescale(items, 0, log_sd)
    numpyro.deterministic("items", items)
    z = numpyro.sample("z", dist.Normal().expand([root.shape[1], indicators.shape[-1]]))
    theta = numpyro.deterministic("theta", root @ z)
    if structure.is_between:
        measured = theta[: model.traits, None]
    else:
        measured = structure.to_slots(np.array(structure.vectors).T).transpose(1, 2, 0) @ theta
    table = densities.log_probabilities(model, items, measured, theta[-1])
    numpyro.factor("answers", (table * indicators.swapaxes(0, 1)).sum())


def site_values(model: Model, position: Position) -> dict[str, Array]:
    """A position as values of `program`'s sites. Sites that a model lacks are ignored."""
    items, pools, _ = position.parameters.as_in_priors(model)
    sd, values = jnp.exp(position.parameters.log_sd), model.roles.constrain(items)
    root, z = sd[:, None] * position.root, position.theta
    if model.additive:
        root = jnp.eye(model.traits + 1)
    elif model.loadings:
        loadings, theta = position.parameters.loadings, sd[:, None] * position.theta
        root, general = factor_root(loadings, 1), general_given(loadings, theta, 0)
        z = jnp.vstack([theta - jnp.outer(loadings, general), general])
    else:
        z = jnp.linalg.solve(position.root, position.theta)
    return {
        **{kind: values[mask] for kind, mask, _ in densities.stated_priors(model)},
        "pools": pools.flat()[model.pooling.used.flat()],
        "pooled": items[model.pooled],
        **covariance_sites(model, root @ root.T),
        "z": z,
    }


@dataclass(frozen=True)
class Sampler:
    """NUTS in compiled blocks. `MCMC.run` would compile again for every data set."""

    model: Model
    warmup: int
    kernel: NUTS

    @partial(compiled, static=1)
    def begin(self, keys: Array, positions: Position, indicators: Array) -> HMCState:
        def one(inputs: tuple[Array, Position]) -> HMCState:
            key, args = jax.random.wrap_key_data(inputs[0]), (indicators,)
            sites = numpyro.handlers.trace(numpyro.handlers.seed(self.kernel.model, 0))
            sites = sites.get_trace(*args)
            values = {k: v for k, v in site_values(self.model, inputs[1]).items() if k in sites}
            start = unconstrain_fn(self.kernel.model, args, {}, values)
            return self.kernel.init(key, self.warmup, start, args, {})

        return lax.map(one, (keys, positions))

    @partial(compiled, static=1)
    def advance(
        self, states: HMCState, indicators: Array, reference: Array
    ) -> tuple[HMCState, Block, Array]:
        """One block of every chain, with its counts of divergences and gradients."""
        args = (indicators,)

        def step(carry: tuple[HMCState, Array]) -> tuple[HMCState, Array]:
            state = self.kernel.sample(carry[0], args, {})
            return state, carry[1] + jnp.array([state.diverging, state.num_steps])

        def report(carry: tuple[HMCState, Array]) -> tuple[Array, Array, Array]:
            values = constrain_fn(self.kernel.model, args, {}, carry[0].z, True)
            return values["items"], values["root"], values["theta"]

        (states, counts), block = lax.map(
            lambda state: record_block(
                self.model, step, report, (state, jnp.zeros(2, int)), reference
            ),
            states,
        )
        return states, block, counts.sum(0)


@lru_cache(16)
def sampler_for(model: Model, warmup: int, target_accept: float) -> Sampler:
    return Sampler(model, warmup, NUTS(partial(program, model), target_accept_prob=target_accept))


def fit_nuts(
    model: Model,
    datasets: Sequence[Responses],
    rngs: Sequence[np.random.Generator],
    options: NutsOptions,
) -> list[Fitted]:
    fits = []
    for data, rng in zip(datasets, rngs, strict=True):
        modes = find_modes(model, [data], options.anchors)[0]
        if not model.structure.is_between:
            modes = stack([_face_together(model, data, modes.select(0))])
        reference = modes.select(0).locations(model)
        fits.append(sample_from(model, data, disperse(model, modes, rng), reference, rng, options))
    return fits


def sample_from(
    model: Model,
    data: Responses,
    starts: Position,
    reference: np.ndarray,
    rng: np.random.Generator,
    options: NutsOptions,
) -> Fitted:
    """Run one chain from each start until they have converged, or reach the cap on draws."""
    announce("compiling and warming up")
    sampler = sampler_for(model, options.warmup, options.target_accept)
    indicators = jax.device_put(data.indicators())
    states = sampler.begin(draw_keys(rng, len(starts.root)), starts, indicators)
    for done in range(BLOCK, options.warmup + 1, BLOCK):
        states = jax.block_until_ready(sampler.advance(states, indicators, reference)[0])
        announce(f"warming up, {done:,} of {options.warmup:,} steps")
    run, counts, draws = Run(model, options), np.zeros(2), 0
    while run.result is None:
        states, block, own = sampler.advance(states, indicators, reference)
        run.add(jax.device_get(block))
        announce("sampling", run.columns)
        counts += np.asarray(own)
        draws += BLOCK * len(starts.root)
    details = {**run.result.details, "divergences": counts[0], "gradients": counts[1]}
    converged = run.result.converged and are_stray(int(counts[0]), draws)
    return replace(run.result, converged=converged, details=details)


def are_stray(divergences: int, draws: int) -> bool:
    """Whether divergent transitions are too few to show a region that the sampler cannot enter."""
    return divergences <= max(1, STRAY_SHARE * draws)


def _face_together(model: Model, data: Responses, mode: Mode) -> Mode:
    """Turn traits that share items the same way, since each was started by itself.

    The best directions are those in which the shared items' answers follow the weighted scores.
    """
    structure = model.structure
    vectors = np.array(structure.vectors)
    shared = np.flatnonzero(np.count_nonzero(vectors, 1) > 1)
    answers = np.ma.masked_equal(data.values[:, shared], MISSING)
    answers = (answers - answers.mean(0)).filled(0)

    def explained(signs: tuple[int, ...]) -> float:
        measured = (vectors[shared] * signs) @ mode.mean
        basis = np.linalg.qr(measured[..., None] ** np.arange(4))[0]
        return float((np.einsum("ipk,pi->ik", basis, answers) ** 2).sum())

    best = max(product((1, -1), repeat=model.traits), key=explained)
    return mode.reflected(model, np.array(best))

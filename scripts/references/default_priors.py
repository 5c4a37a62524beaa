"""An independent float64 posterior of one trait's items under the default priors.

It shares no code with the package: the priors are written from the manual, the trait is summed out
on a grid, and NUTS samples the rest.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import sigmoid, softplus
from numpyro.infer import MCMC, NUTS, init_to_value

NODES = np.linspace(-5, 5, 51)


def log_likelihoods(patterns, alpha, delta, tau):
    """Of each pattern of answers (patterns, items), none missing."""
    steps = tau.shape[1]
    z, x, slope = np.arange(steps + 1)[:, None], (NODES - delta[:, None])[:, None], alpha[:, None]
    sums = jnp.pad(jnp.cumsum(tau, 1), ((0, 0), (1, 0)))[..., None]
    terms = [slope[..., None] * (k * x - sums) for k in (z, 2 * steps + 1 - z)]
    table = jax.nn.log_softmax(jnp.logaddexp(*terms), 1).reshape(-1, len(NODES))
    chosen = (patterns[..., None] == np.arange(steps + 1)).reshape(len(patterns), -1)
    return jax.nn.logsumexp(chosen.astype(float) @ table + jax.nn.log_softmax(-(NODES**2) / 2), 1)


def model(patterns, counts):
    items, steps = patterns.shape[1], int(patterns.max())
    means = np.array([-2, -1, -0.5]) if steps == 3 else np.linspace(-2, -0.5, steps)

    def shared(name, mean, sd):
        return numpyro.sample(name, dist.Normal(mean, sd))

    def free(name, *shape):
        return numpyro.sample(name, dist.Normal().expand([items, *shape]).mask(False))

    def pool(name, values, df, centre, spread, spread_sd=0.6):
        scale = jnp.exp(shared(f"{name} spread", np.log(spread), spread_sd))
        return dist.StudentT(df, centre, scale).log_prob(values)

    log_alpha, delta, gaps = free("log alpha"), free("delta"), free("gaps", steps - 1)
    # The answers fix where agreement begins, so NUTS is given that in place of the level.
    level = free("onset") - jnp.abs(delta)
    tau = jnp.pad(jnp.cumsum(gaps, 1), ((0, 0), (1, 0)))
    tau = numpyro.deterministic("tau", tau - tau.mean(1, keepdims=True) + level[:, None])

    sides = np.array([[1], [-1]])
    weights, shares = sigmoid(sides * delta / 0.25), sigmoid(sides * shared("lean", 0, 2))
    distances = 0.1 * softplus(shared("distances", np.full((2, 1), 1.1), 1.1) / 0.1)
    mirrored = jnp.exp(pool("location", sides[..., None] * delta, 20, distances, 0.4, 0.5)).sum(0)
    trend = 1 - jnp.exp(shared("trend", np.log(0.75), 0.25))
    expected = shared("levels", np.full(2, means.mean()), 1.3) @ weights
    expected -= trend * jnp.hypot(delta, 0.25)
    prior = (
        pool("slope", log_alpha, 100, shared("slope", 0, 0.4), 0.45, 0.25)
        + jnp.log((shares * weights * mirrored).sum(0))
        + pool("level", level, 8, expected, 0.35)
        + pool("gap", gaps, 8, shared("gap", np.diff(means), 1.3), np.full(steps - 1, 0.35)).sum(1)
    )
    numpyro.factor("priors", prior.sum())
    numpyro.factor("answers", counts @ log_likelihoods(patterns, jnp.exp(log_alpha), delta, tau))


def reference_draws(answers, names, start, draws=1500, warmup=500):
    """One chain's draws by parameter name, from the items ``start``: α, δ and the τ by row."""
    patterns, counts = np.unique(answers, axis=0, return_counts=True)
    values = {
        "log alpha": np.log(start[0]),
        "delta": start[1],
        "gaps": np.diff(start[2:], axis=0).T,
        "onset": start[2:].mean(0) + np.abs(start[1]),
    }
    with jax.enable_x64():
        kernel = NUTS(
            lambda: model(patterns, counts),
            init_strategy=init_to_value(values=values),
            max_tree_depth=7,
        )
        mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(jax.random.key(0))
        found = jax.device_get(mcmc.get_samples())
    signs = np.sign(found["delta"] @ start[1])
    named = {}
    for i, name in enumerate(names):
        named[f"alpha[{name}]"] = np.exp(found["log alpha"][:, i])
        named[f"delta[{name}]"] = signs * found["delta"][:, i]
        named |= {f"tau[{name},{k + 1}]": own for k, own in enumerate(found["tau"][:, i].T)}
    return {name: own[None] for name, own in named.items()}

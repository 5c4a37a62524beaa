"""An independent float64 posterior for the CMGGUM: NUTS with the traits summed out on a grid.

It shares only a compiler option with the package. The response function is the textbook formula,
the priors are Wang and Wu's, and the grid is the full product over two or three traits.
"""

import arviz_stats.base
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy import stats

from simstudy.mcmc.compilation import WITHOUT_YNN

THRESHOLD_MEANS = np.array([-2.0, -1.0, -0.5])


def category_probabilities(theta, alpha, delta, tau):
    """Equation 2 of the paper for four categories: (items, categories, nodes)."""
    z = np.arange(4)[:, None]
    x = (theta - delta[:, None])[:, None]
    sums = jnp.pad(jnp.cumsum(tau, 1), ((0, 0), (1, 0)))[..., None]
    slope = alpha[:, None, None]
    terms = jnp.logaddexp(slope * (z * x - sums), slope * ((7 - z) * x - sums))
    return jax.nn.softmax(terms, 1)


def marginal_model(answers, traits, marker, nodes):
    """``answers`` is (persons, items) with -1 for missing, in equal subscales."""
    items = answers.shape[1]
    free = np.arange(items) % (items // traits) != 0 if marker else np.ones(items, bool)
    slopes = numpyro.sample("alpha", dist.LogNormal(0, 0.5).expand([int(free.sum())]))
    alpha = jnp.ones(items).at[free].set(slopes)
    delta = numpyro.sample("delta", dist.Normal(0, 2).expand([items]))
    tau = numpyro.sample("tau", dist.Normal(THRESHOLD_MEANS, 2).expand([items, 3]))
    if marker:
        precision = numpyro.sample("precision", dist.Wishart(traits, 1000 * np.eye(traits)))
        sigma = jnp.linalg.inv(precision)
    else:
        sigma = numpyro.sample("correlation", dist.LKJ(traits, 1.0))
    sd = jnp.sqrt(jnp.diag(sigma))
    numpyro.deterministic("sigma", sigma)
    rho = numpyro.deterministic("rho", sigma / jnp.outer(sd, sd))

    table = category_probabilities(
        jnp.repeat(sd, items // traits)[:, None] * nodes, alpha, delta, tau
    )
    chosen = (answers[..., None] == np.arange(4)).reshape(len(answers), traits, -1).swapaxes(0, 1)
    likelihood = jnp.exp(chosen.astype(float) @ jnp.log(table).reshape(traits, -1, len(nodes)))
    points = np.stack(np.meshgrid(*[nodes] * traits, indexing="ij"), -1)
    weights = jnp.exp(dist.MultivariateNormal(np.zeros(traits), rho).log_prob(points))
    summed = likelihood[0] @ (weights / weights.sum()).reshape(len(nodes), -1)
    for own in likelihood[1:]:
        summed = (summed.reshape(len(answers), len(nodes), -1) * own[..., None]).sum(1)
    numpyro.factor("answers", jnp.log(summed).sum())


def reference_draws(answers, truth, traits, marker, draws, warmup=300, nodes=33, seed=0):
    """Draws by parameter name, from one chain that starts at the truth."""
    items = range(1, answers.shape[1] + 1)
    free = [i for i in items if not marker or (i - 1) % (len(items) // traits)]
    pairs = [(a, b) for a in range(traits) for b in range(a, traits)]
    sigma = np.zeros((traits, traits))
    for a, b in pairs:
        sigma[a, b] = sigma[b, a] = truth[f"sigma[{a + 1},{b + 1}]"]
    start = {
        "alpha": np.array([truth[f"alpha[{i}]"] for i in free]),
        "delta": np.array([truth[f"delta[{i}]"] for i in items]),
        "tau": np.array([[truth[f"tau[{i},{k}]"] for k in (1, 2, 3)] for i in items]),
        "precision": np.linalg.inv(sigma),
        "correlation": sigma,
    }

    def sample(key):
        kernel = NUTS(marginal_model, init_strategy=init_to_value(values=start))
        mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(key, answers, traits, marker, np.linspace(-5, 5, nodes))
        return mcmc.get_samples()

    with jax.enable_x64():
        found = jax.device_get(jax.jit(sample, compiler_options=WITHOUT_YNN)(jax.random.key(seed)))
    named = {f"alpha[{i}]": column for i, column in zip(free, found["alpha"].T, strict=True)}
    for i in items:
        named[f"delta[{i}]"] = found["delta"][:, i - 1]
        named |= {f"tau[{i},{k + 1}]": found["tau"][:, i - 1, k] for k in range(3)}
    for a, b in pairs:
        for name in ["sigma"] * marker + ["rho"] * (a != b):
            named[f"{name}[{a + 1},{b + 1}]"] = found[name][:, a, b]
    return {name: values[None] for name, values in named.items()}


def summarise(draws):
    """A table of each parameter's posterior mean and SD, and their Monte Carlo SEs."""
    values = np.array(list(draws.values()), float)
    mean, sd = values.mean((1, 2)), values.std((1, 2))
    # An SD's error follows that of the mean square. ArviZ's own method="sd" takes the ESS of
    # the draws instead, which is up to four times too large for antithetic chains.
    terms = np.array([values, (values - mean[:, None, None]) ** 2 / (2 * sd[:, None, None])])
    mean_mcse, sd_mcse = arviz_stats.base.array_stats.mcse(terms, method="mean")
    columns = {"mean": mean, "sd": sd, "mean_mcse": mean_mcse, "sd_mcse": sd_mcse}
    return pd.DataFrame(columns, pd.Index(list(draws), name="parameter"))


def z_between(first, second):
    """How many Monte Carlo SEs apart two summaries' means and SDs are: (2, parameters)."""
    assert set(first.index) == set(second.index)
    second = second.loc[first.index]
    gaps = [first[name] - second[name] for name in ("mean", "sd")]
    errors = [np.hypot(first[name], second[name]) for name in ("mean_mcse", "sd_mcse")]
    return np.array(gaps) / np.array(errors)


def z_scores(first, second):
    """`z_between` for two runs' draws."""
    return z_between(summarise(first), summarise(second))


def bonferroni_bound(z, family_error=0.01):
    return stats.norm.isf(family_error / 2 / z.size)

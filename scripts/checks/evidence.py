"""Check the marginal likelihood against an independent integration, and its error against seeds.

    python -m scripts.checks.evidence [--seeds N] [CASE ...]

The tiny cases are also integrated by plain Monte Carlo from their priors, with response functions
and priors written out here: no density, lattice or reflection of simstudy's takes part. The exit
status is 1 if any check fails.
"""

import argparse
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import expit, ndtr
from scipy import stats

from scripts.support.simulated import simulate
from simstudy.irt.assessment.criteria import assess
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.mcmc.compilation import prepare

TOLERANCE = 0.05
PERSONS = 5  # of the tiny cases: with more, few draws from the prior would fit the answers
BATCHES, POPULATIONS, ITEMS = 400, 1000, 100  # the last two are draws in each batch
TINY = {"persons": 10, "traits": 2, "items_per_trait": 3, "categories": 2, "correlation": 0.6}
CBASE = {"persons": 1200, "traits": 2, "items_per_trait": [16, 25], "correlation": 0.7}
ONE_SIDED = {"base": "paper", "location": {"distribution": "normal", "mean": 0.7, "sd": 1}}
# The generator's settings, and the method's options.
CASES = {
    "cmggum": (TINY, {}),
    "cmggum-one-sided": (TINY, {"priors": ONE_SIDED}),
    **{
        name: (TINY | {"model": "ogive-multi-unidimensional"}, {"model": f"ogive-{name}"})
        for name in ("unidimensional", "multi-unidimensional", "hierarchical-1", "additive")
    },
    "large-cmggum": ({"items_per_trait": 10}, {}),
    **{
        f"large-{name}": (CBASE | {"model": truth}, {"model": f"ogive-{name}"})
        for name, truth in (
            ("multi-unidimensional", "ogive-unidimensional"),  # a correlation next to 1
            ("additive", "ogive-additive"),
        )
    },
    "large-sampled": (  # four traits, so importance sampling integrates them
        {"model": "ogive-multi-unidimensional", "traits": 4, "items_per_trait": 5}
        | {"correlation": 0.6},
        {"model": "ogive-multi-unidimensional"},
    ),
}


def abilities(case, answers, rng):
    """Both traits and a general ability, (3, populations, persons), with importance weights.

    Ogive abilities are drawn nearer to what the number right suggests, which the weights undo.
    """
    rho, beta = rng.uniform(-1, 1, POPULATIONS), abs(rng.normal(0, 2, POPULATIONS))
    root = np.tile(np.eye(3), (POPULATIONS, 1, 1))
    if case == "unidimensional":
        root[:, 1] = root[:, 0]
    elif case == "hierarchical-1":
        root[:, :2, 2] = beta[:, None]
        root[:, :2] /= np.hypot(1, beta)[:, None, None]  # the slopes' priors are on this scale
    elif case != "additive":
        root[:, 1, 0], root[:, 1, 1] = rho, np.sqrt(1 - rho**2)
    measured = root[:, :2] + root[:, 2:] * (case == "additive")
    measured /= np.linalg.norm(measured, axis=2, keepdims=True)
    right = stats.zscore(answers.reshape(len(answers), 2, -1).sum(2)).T * ("ggum" not in case)
    shift = measured.mT @ np.linalg.solve(measured @ measured.mT + 0.4 * np.eye(2), right)
    normal = shift + rng.normal(size=shift.shape)
    return (root @ normal).swapaxes(0, 1), np.exp((shift**2 / 2 - shift * normal).sum((1, 2)))


def items(case, rng):
    """One trait's parameters from the prior: three of (populations or 1, items, draws)."""
    shape = (1, TINY["items_per_trait"], ITEMS)

    def shared(mean, sd):
        return rng.normal(mean, sd, (POPULATIONS, 1, 1))

    def scatter(spread, spread_sd, df):
        return np.exp(shared(np.log(spread), spread_sd)) * rng.standard_t(df, shape)

    if case == "cmggum":
        sides = rng.random((POPULATIONS, *shape[1:])) < expit(shared(0, 2))
        centre = np.where(sides, shared(1.1, 1.1), shared(1.1, 1.1))
        delta = 0.1 * np.logaddexp(0, centre / 0.1) + scatter(0.4, 0.5, 20)
        delta *= np.where(sides == (rng.random(delta.shape) < expit(delta / 0.25)), 1, -1)
        positive = expit(delta / 0.25)
        level = positive * shared(-1, 1.3) + (1 - positive) * shared(-1, 1.3)
        level -= (1 - np.exp(shared(np.log(0.75), 0.25))) * np.hypot(delta, 0.25)
        return (
            np.exp(shared(0, 0.4) + scatter(0.45, 0.25, 100)),
            delta,
            level + scatter(0.35, 0.6, 8),
        )
    if case == "cmggum-one-sided":
        return rng.lognormal(0, 0.5, shape), rng.normal(0.7, 1, shape), rng.normal(-1, 2, shape)
    alpha, gamma, alpha0 = rng.normal(0, 2, (3, *shape))
    return abs(alpha), gamma, abs(alpha0) * (case == "additive")


def ogive(theta, general, alpha, gamma, alpha0):
    return ndtr(alpha * theta + alpha0 * general - gamma)


def ggum(theta, _, alpha, delta, tau):
    x = alpha * (theta - delta)
    return jax.nn.sigmoid(jnp.logaddexp(x, 2 * x) - alpha * tau - jnp.logaddexp(0, 3 * x))


@jax.jit(static_argnums=0)
def trait_likelihood(curve, answers, theta, general, parameters):
    """Given the abilities, items are independent, so each is averaged over its own draws."""
    likelihood = 1.0
    for person, given in enumerate(answers):
        agree = curve(theta[:, person, None, None], general[:, person, None, None], *parameters)
        likelihood *= jnp.where(given[:, None] == 1, agree, 1 - agree)
    return likelihood.mean(-1).prod(-1)


def from_the_prior(case, answers):
    """The log marginal likelihood, with its SE."""
    rng, curve, means = np.random.default_rng(0), ggum if "ggum" in case else ogive, []
    for _ in range(BATCHES):
        (*traits, general), weights = abilities(case, answers, rng)
        parts = [
            trait_likelihood(curve, given, theta, general, items(case, rng))
            for given, theta in zip(np.hsplit(answers, 2), traits, strict=True)
        ]
        means.append(np.prod([weights, *parts], 0).mean())
    return np.log(np.mean(means)), stats.sem(means) / np.mean(means)


def check(case, seeds):
    settings, options = CASES[case]
    data, method, found = simulate(1, **settings).data, GibbsOptions(**options), []
    if not case.startswith("large"):
        data = replace(data, values=data.values[:PERSONS])
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        (fit,) = method.fit([data], [rng])
        found.append([*assess(fit, data.values, rng, bridged=True).evidence, fit.converged])
    values, errors, converged = np.transpose(found)
    spread, stated = values.std(ddof=1), np.sqrt(np.mean(errors**2))
    low, high = np.sqrt(stats.chi2.ppf([0.001, 0.999], seeds - 1) / (seeds - 1))
    yield (
        low < spread / stated < high,
        f"SD {spread:.3f} ({sum(converged):.0f} of {seeds} converged), stated {stated:.3f}",
    )
    if not case.startswith("large"):
        (exact, se), mean = from_the_prior(case, data.values), values.mean()
        yield (
            abs(mean - exact) < TOLERANCE,
            f"{mean:.3f} (SE {stats.sem(values):.3f}) against {exact:.3f} (SE {se:.3f})",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, default=12)
    arguments, failed = parser.parse_args(), False
    prepare("cpu")
    for case in arguments.cases or CASES:
        for passed, finding in check(case, arguments.seeds):
            print(f"{'ok  ' if passed else 'FAIL'} {case}: {finding}", flush=True)
            failed |= not passed
    sys.exit(int(failed))

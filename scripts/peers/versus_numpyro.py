"""`gibbs` against NUTS on the same posterior: our own `nuts`, and a plain NumPyro program.

NUTS gets every advantage. One chain starts at the truth, compilation is left out, and the time
after warm-up is scaled to a minimum bulk ESS of 400. Only `nuts` runs in full. The plain program
has the same density in the same coordinates, which is checked, and the same sampler settings. So
it needs as many gradients, and a short run gives their cost.
"""

import io
from contextlib import redirect_stderr
from time import process_time
from typing import NamedTuple

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS, init_to_value
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn
from peers.common import check, gibbs, paper_data, sample_sizes, truth_of
from peers.plain_numpyro import cmggum
from simulated import PAPER, at_the_truth

from simstudy.irt.estimators.chains import BLOCK
from simstudy.irt.estimators.diagnostics import diagnose
from simstudy.irt.estimators.nuts import sampler_for
from simstudy.irt.estimators.results import Draws
from simstudy.irt.estimators.runtime import draw_keys
from simstudy.irt.models.build import build_model
from simstudy.irt.models.naming import columns_of

VERSION = f"NumPyro {numpyro.__version__}, JAX {jax.__version__}"


class Chain(NamedTuple):
    """A run of `nuts`. Its costs are what reaching a minimum bulk ESS of 400 would take."""

    seconds: float
    gradients: float
    draws: dict
    ess: np.ndarray
    points: list  # each block's last state: (the plain program's site values, potential energy)


def run_nuts(dataset, warmup=500, draws=1000):
    model = build_model(dataset.data.structure, **PAPER)
    sampler, indicators = sampler_for(model, warmup, 0.8), dataset.data.indicators()
    start, reference = at_the_truth(model, dataset)
    state = sampler.begin(draw_keys(np.random.default_rng(0), 1), start, indicators)
    advance = type(sampler).advance.lower(sampler, state, indicators, reference).compile()
    costs, columns, points = [], [], []
    for _ in range((warmup + draws) // BLOCK):
        began = process_time()
        state, block, counts = jax.device_get(advance(state, indicators, reference))
        costs.append((process_time() - began, counts[1]))
        columns.append(Draws(*block[:2]).columns(model))
        free = {site: values[0] for site, values in state.z.items()}
        sites = constrain_fn(sampler.kernel.model, (indicators,), {}, free, True)
        items = model.structure.from_slots(model.roles.constrain(sites["items"]))
        points.append(
            (plain_sites(dataset, items, sites["root"], sites["z"].T), state.potential_energy[0])
        )
    skip = warmup // BLOCK
    kept = np.concatenate(columns[skip:], -1)
    ess = diagnose(kept).ess_bulk
    seconds, gradients = np.sum(costs, 0)
    print(f"  nuts: {seconds:.0f} s and {gradients:,.0f} gradients for ESS {ess.min():.0f}")
    needed = np.sum(costs[:skip], 0) + np.sum(costs[skip:], 0) * 400 / ess.min()
    return Chain(*needed, dict(zip(columns_of(model).names, kept, strict=True)), ess, points)


def plain_arguments(dataset):
    structure = dataset.data.structure
    return dataset.data.values.astype(int), structure.home, np.flatnonzero(structure.slot)


def plain_sites(dataset, items, root, z):
    free = plain_arguments(dataset)[2]
    return {"alpha": items[0, free], "delta": items[1], "tau": items[2:].T, "root": root, "z": z}


def plain_mcmc(dataset, warmup, draws):
    truth = truth_of(dataset)
    root = np.linalg.cholesky(truth.covariance)
    start = plain_sites(dataset, truth.items, root, np.linalg.solve(root, truth.theta.T).T)
    kernel = NUTS(cmggum, init_strategy=init_to_value(values=start))
    return MCMC(kernel, num_warmup=warmup, num_samples=draws)


def plain_seconds_per_gradient(dataset, draws):
    """Each run goes on from the one before. The last, which compiles nothing, is timed."""
    mcmc, arguments = plain_mcmc(dataset, draws, draws), plain_arguments(dataset)
    with redirect_stderr(io.StringIO()):  # without its progress bar, MCMC compiles in every run
        for _ in range(3):
            began = process_time()
            mcmc.run(jax.random.key(0), *arguments, extra_fields=["num_steps"])
            gradients = int(mcmc.get_extra_fields()["num_steps"].sum())
            mcmc.post_warmup_state = mcmc.last_state
    return (process_time() - began) / gradients


def check_chain(dataset, chain, fit):
    arguments = plain_arguments(dataset)

    @jax.jit
    def energy(sites):
        return potential_energy(cmggum, arguments, {}, unconstrain_fn(cmggum, arguments, {}, sites))

    gap = max(abs(energy(sites) / ours - 1) for sites, ours in chain.points)
    check("plain program's log density, largest relative difference", gap, 1e-5)
    z = [
        (draws.mean() - fit.estimates[name].value)
        / (fit.estimates[name].sd * np.sqrt(1 / ess + 1 / fit.diagnostics["ess_bulk_min"]))
        for (name, draws), ess in zip(chain.draws.items(), chain.ess, strict=True)
    ]
    check("posterior means of nuts and gibbs, largest difference in MCSEs", np.abs(z).max(), 4.5)


def compare(_scratch, short):
    for persons in sample_sizes(short):
        dataset, (ours, fit) = paper_data(persons), gibbs(persons, short)
        chain = run_nuts(dataset, 200, 500) if short else run_nuts(dataset)
        check_chain(dataset, chain, fit)
        each = plain_seconds_per_gradient(dataset, 20)
        tuned = chain.seconds / chain.gradients
        print(f"  a gradient: plain {each * 1e3:.2f} ms, nuts {tuned * 1e3:.2f} ms", flush=True)
        task = f"the paper's fit, N = {persons:,}"
        yield task, "plain NumPyro NUTS, to ESS 400", each * chain.gradients, ours
        yield task, "our `nuts`, to ESS 400", chain.seconds, ours

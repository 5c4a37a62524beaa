"""`gibbs` against NUTS on the same posterior: our own `nuts`, and a plain NumPyro program.

NUTS gets every advantage. One chain starts at the truth, compilation is left out, and the time
after warm-up is scaled to a minimum bulk ESS of 400. Only `nuts` runs in full. The plain program
has the same density, which is checked, much the same coordinates and the same sampler settings. So
it needs about as many gradients, and a short run gives their cost.
"""

import io
from contextlib import redirect_stderr
from time import process_time

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS, init_to_value
from numpyro.infer.util import log_density

from scripts.peers.common import check, gibbs, paper_data, sample_sizes
from scripts.peers.plain_numpyro import cmggum
from scripts.support.simulated import PAPER, at_the_truth, truth_of
from scripts.support.timed_nuts import run_nuts
from simstudy.irt.build import build_model
from simstudy.irt.estimators.nuts import NutsTarget

VERSION = f"NumPyro {numpyro.__version__}, JAX {jax.__version__}"


def plain_arguments(dataset):
    structure = dataset.data.structure
    return dataset.data.values.astype(int), structure.home, np.flatnonzero(structure.slot)


def plain_sites(dataset, items, root, z):
    free = plain_arguments(dataset)[2]
    return {"alpha": items[0, free], "delta": items[1], "tau": items[2:].T, "root": root, "z": z}


def plain_mcmc(dataset, warmup, draws):
    truth = truth_of(dataset)
    root = np.linalg.cholesky(truth.parameters.covariance)
    start = plain_sites(
        dataset, truth.parameters.items, root, np.linalg.solve(root, truth.theta.T).T
    )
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


def log_densities(dataset, model, position):
    """Of `nuts` and of the plain program at one position, both in the coordinates of `nuts`."""
    target = NutsTarget.of(model, dataset.data)
    x = target.coordinates(jax.tree.map(jax.numpy.asarray, position))
    items = model.structure.from_slots(
        model.roles.constrain(np.asarray(target.prior.items.at(x["items"])[0]))
    )

    def root_at(free):
        values, _ = target.prior.population.at(free[model.traits :], free[: model.traits])
        return jax.numpy.exp(free[: model.traits, None]) * values["cholesky"]

    free = jax.numpy.concatenate([x["log_sd"], x["population"]])
    sites = plain_sites(dataset, items, root_at(free), x["persons"].T)
    jacobian = jax.jacfwd(root_at)(free)[np.tril_indices(model.traits)]
    log_jacobian = np.linalg.slogdet(jacobian)[1] + np.log(sites["alpha"]).sum()
    normal_constant = x["persons"].size * np.log(2 * np.pi) / 2  # which `nuts` leaves out
    plain = log_density(cmggum, plain_arguments(dataset), {}, sites)[0]
    return float(target.at(x)[1]), float(plain + log_jacobian + normal_constant)


def check_chain(dataset, model, chain, fit):
    ours, plain = np.transpose([log_densities(dataset, model, one) for one in chain.positions])
    check(
        "plain program's log density, largest relative difference",
        np.abs(plain / ours - 1).max(),
        1e-5,
    )
    z = [
        (draws.mean() - fit.estimates[name].value)
        / (fit.estimates[name].sd * np.sqrt(1 / ess + 1 / fit.diagnostics["ess_bulk_min"]))
        for (name, draws), ess in zip(chain.draws.items(), chain.ess, strict=True)
    ]
    check("posterior means of nuts and gibbs, largest difference in MCSEs", np.abs(z).max(), 4.5)


def compare(_scratch, short):
    for persons in sample_sizes(short):
        dataset, (ours, fit) = paper_data(persons), gibbs(persons, short)
        model, lengths = build_model(dataset.data.structure, **PAPER), (200, 500) if short else ()
        chain = run_nuts(model, dataset.data, *at_the_truth(model, dataset), *lengths)
        check_chain(dataset, model, chain, fit)
        each = plain_seconds_per_gradient(dataset, 20)
        tuned = chain.seconds / chain.gradients
        print(f"  a gradient: plain {each * 1e3:.2f} ms, nuts {tuned * 1e3:.2f} ms", flush=True)
        task = f"the paper's fit, N = {persons:,}"
        yield task, "plain NumPyro NUTS, to ESS 400", each * chain.gradients, ours
        yield task, "our `nuts`, to ESS 400", chain.seconds, ours

"""The estimator `numpyro`, against posteriors that are known exactly."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from monte_carlo import confirmed
from recipes import write_recipes
from scipy import stats

import simstudy
from simstudy import InputError
from simstudy.bayes.estimator import ESTIMATORS
from simstudy.bayes.posterior import RecompilingWarning, forget_models, posterior_of
from simstudy.bayes.sampling import NoValidStart
from simstudy.mcmc import compilation

estimator = ESTIMATORS["numpyro"]


def binomial(successes, trials, prior=2.0):
    p = numpyro.sample("p", dist.Beta(prior, prior))
    numpyro.deterministic("table", jnp.stack([p, 1 - p, 1.0]))
    numpyro.sample("y", dist.Binomial(trials, p), obs=successes)


def fit(successes, seed=0, **options):
    data = {"successes": successes, "trials": 20}
    return estimator(data, np.random.default_rng(seed), model=binomial, **options)


@confirmed
def test_the_posterior_is_the_conjugate_one(trial):
    found = fit(3, trial.seed, prior=0.5, level=0.8, min_ess=2000 * trial.length)
    exact, p = stats.beta(3.5, 17.5), found.estimates["p"]
    size = min(found.diagnostics["ess_bulk_min"], found.diagnostics["ess_tail_min"])
    assert found.converged and size >= 2000 * trial.length
    z = [
        (p.value - exact.mean()) / exact.std(),
        (p.sd / exact.std() - 1) / ((exact.stats("k") + 2) / 4) ** 0.5,
        (exact.cdf(p.lower) - 0.1) / 0.3,
        (exact.cdf(p.upper) - 0.9) / 0.3,
    ]
    trial.assert_standard_normal(np.multiply(z, size**0.5))
    assert found.estimates["table"].value == pytest.approx([p.value, 1 - p.value, 1], abs=1e-6)


def test_other_numbers_and_a_new_process_compile_nothing(monkeypatch):
    first = fit(3)
    monkeypatch.setattr(compilation.Program, "_compile", None)
    assert fit(17, prior=1.0).estimates["p"].value > 0.7
    compilation._loaded.clear()
    forget_models()
    np.testing.assert_array_equal(fit(3).draws["p"], first.draws["p"])


def test_a_fit_that_falls_short_or_cannot_start_says_so():
    short = fit(3, max_draws=50, parameters="p")
    assert not short.converged and list(short.estimates) == ["p"]
    with pytest.raises(NoValidStart, match="outside their distribution's support"):
        fit(21)
    with pytest.raises(InputError, match="Did you mean `table`"):
        fit(3, parameters=["tabel"])


def test_a_model_is_known_by_all_that_it_computes():
    def with_weights(weights):
        def model(y):
            numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()) * weights), obs=y)

        return repr(posterior_of(model, {"y": np.zeros(5000)})[0])

    weights = np.linspace(0, 1, 5000)
    assert with_weights(weights) == with_weights(weights.copy())
    assert with_weights(weights) != with_weights(np.where(np.arange(5000) == 2500, 0.6, weights))


def test_only_what_shapes_the_code_is_a_constant():
    def model(y, size, group):
        with numpyro.plate("groups", size + len(np.unique(group))):
            mu = numpyro.sample("mu", dist.Normal())
        numpyro.sample("y", dist.Normal(mu[group]), obs=y)

    for size, group, total in ((1, [0, 1, 1], 3), (2, [0, 1, 1], 4), (2, [0, 1, 2], 5)):
        with pytest.warns(RecompilingWarning, match="`group`"):
            posterior, data = posterior_of(model, {"y": np.ones(3), "size": size, "group": group})
        assert list(data) == ["y"] and posterior.latent["mu"].shape == (total,)


@pytest.mark.parametrize(
    ("mean", "y", "message"),
    [
        (lambda: numpyro.sample("mu", dist.Normal()), None, "observes nothing"),
        (lambda: numpyro.sample("k", dist.Bernoulli(0.5)), 1.0, "discrete site `k`"),
        (lambda: numpyro.sample("a", dist.Normal()) + numpyro.param("b", 0.0), 1.0, "param `b`"),
        (lambda: numpyro.sample("mu", dist.Normal()), np.ma.masked_equal([1.0, 2], 2), "masked"),
    ],
)
def test_a_model_that_would_be_fitted_wrongly_is_refused(mean, y, message):
    with pytest.raises(InputError, match=message):
        posterior_of(lambda y: numpyro.sample("y", dist.Normal(mean()), obs=y), {"y": y})


def test_a_misspelt_option_is_refused_before_any_fit():
    methods = {"bayes": {"estimator": "numpyro", "model": binomial, "prio": 1}}
    with pytest.raises(InputError, match=r"methods.bayes.prio.*Did you mean `prior`"):
        simstudy.Study(lambda streams: 0, methods=methods, seed=1, replications=1).plan()


@pytest.mark.slow
def test_a_batch_keeps_its_data_sets_apart():
    counts = [1, 10, 19]
    datasets = [{"successes": count, "trials": 20} for count in counts]
    fits = estimator.batch(datasets, np.random.default_rng(0).spawn(3), model=binomial)
    for count, found in zip(counts, fits, strict=True):
        exact = stats.beta(2 + count, 22 - count)
        assert abs(found.estimates["p"].value - exact.mean()) < 6 * exact.std() / 400**0.5


@pytest.mark.slow
def test_divergences_leave_a_fit_unconverged():
    def cliff(y):
        mu = numpyro.sample("mu", dist.Normal())
        numpyro.factor("y", jnp.where(mu > y, -jnp.inf, 0))

    found = estimator({"y": 1.0}, np.random.default_rng(0), model=cliff)
    assert found.diagnostics["rhat_max"] <= 1.01 and found.diagnostics["divergences"] > 20
    assert not found.converged


@pytest.mark.slow
@confirmed
def test_the_manuals_model_is_calibrated(trial, tmp_path):
    write_recipes("numpyro.md", tmp_path)
    study = simstudy.Study.from_file(tmp_path / "schools.toml", check=False)
    study = study.replace(seed=trial.seed, replications=100 * trial.length)
    assert simstudy.calibrate(study, tmp_path / "out", alpha=trial.level, workers=1).passed

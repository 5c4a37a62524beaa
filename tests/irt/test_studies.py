"""Built-in studies on real worker processes."""

from pathlib import Path

import pandas as pd
import pytest
from monte_carlo import TRIALS, confirmed

import simstudy

DESIGNS = Path(__file__).parents[2] / "designs"


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    study = simstudy.Study.from_file(DESIGNS / "graded.toml")
    folder = tmp_path_factory.mktemp("graded")
    return [simstudy.run(study, out=folder / str(n), workers=n) for n in (1, 2)]


@pytest.mark.slow
@confirmed
def test_a_response_function_from_outside_is_recovered_by_gibbs(graded, tmp_path, trial):
    results = graded[0]
    if trial != TRIALS[0]:
        study = simstudy.Study.from_file(DESIGNS / "graded.toml")
        study = study.replace(seed=1 + trial.seed, replications=len(results.fits) * trial.length)
        results = simstudy.run(study, out=tmp_path / str(trial.seed), workers=1, report=False)
    assert (results.fits["status"] == "ok").all()
    estimates = results.estimates
    assert set(estimates["group"]) == {"slope", "location", "threshold", "correlation"}
    covered = estimates["truth"].between(estimates["lower"], estimates["upper"])
    by_replication = covered.groupby(estimates["replication"]).mean()
    bound = trial.bound(df=len(by_replication) - 1)
    assert abs(by_replication.mean() - 0.95) < bound * by_replication.sem()
    assert estimates["sd"].mean() < 0.25  # far narrower than the priors


@pytest.mark.slow
def test_one_worker_and_two_give_identical_bits(graded):
    pd.testing.assert_frame_equal(graded[0].estimates, graded[1].estimates, check_exact=True)


def test_a_bare_name_of_a_folder_of_items_is_found_from_the_design(tmp_path):
    (tmp_path / "bank").mkdir()
    design = tmp_path / "design.toml"
    design.write_text(
        'seed = 1\nreplications = 1\n[data]\ngenerator = "cmggum"\npersons = 50\nitems = "bank"\n'
        "[methods.default]\n"
    )
    with pytest.raises(simstudy.InputError, match=str(tmp_path / "bank")):
        simstudy.run(simstudy.Study.from_file(design), out=tmp_path / "out")


def test_ability_data_are_not_fitted_by_the_unfolding_model_unasked(tmp_path):
    design = tmp_path / "design.toml"
    design.write_text(
        'seed = 1\nreplications = 1\n[data]\ngenerator = "ogive"\npersons = 50\n'
        'model = "ogive-unidimensional"\n[methods.default]\n'
    )
    with pytest.raises(simstudy.InputError, match="which model"):
        simstudy.run(design, out=tmp_path / "out")


@pytest.mark.parametrize(
    ("criterion", "words"),
    [
        ('marginal_likelihood = "highest"', "Did you mean `log_marginal_likelihood`"),
        ('elpd_loo = "highest"', 'Add "loo"'),
        ('dic = "highest"', 'Write "lowest"'),
    ],
)
def test_a_criterion_that_cannot_work_is_refused_before_any_fit(tmp_path, criterion, words):
    design = tmp_path / "design.toml"
    methods = (f'[methods.{m}]\nmodel = "{m}"\noutcomes = ["dic"]\n' for m in ("cmggum", "ggum"))
    design.write_text(
        'seed = 1\nreplications = 1\n[data]\ngenerator = "cmggum"\npersons = 50\n'
        f"{''.join(methods)}[selection.criteria]\n{criterion}\n"
    )
    with pytest.raises(simstudy.InputError, match=words):
        simstudy.run(design, out=tmp_path / "out")

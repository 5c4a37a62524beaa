import json
import shutil

import pandas as pd
import pytest

from simstudy import InputError
from simstudy.questionnaires import folders


@pytest.fixture
def data(survey, tmp_path):
    survey.fillna(-9).to_csv(tmp_path / "answers.csv", index=False, sep=";")
    return tmp_path / "answers.csv"


@pytest.mark.slow
def test_fit_and_score(command, data, traits, fit, folder, tmp_path):
    out = shutil.copytree(folder, tmp_path / "out")  # an earlier result for the same answers
    (out / "ggum" / "mine.txt").write_text("kept")
    flags = [f"--trait={name}={items}" for name, items in traits.items()]
    status, text = command("fit", data, "--out", out, "--missing", "-9", *flags)
    assert status == 0
    assert "separated by semicolons" in text
    assert "of_scores" in text
    assert "Trait A, codes 1 to 3: =q1, q2" in text
    estimates = pd.read_csv(out / "estimates.csv")
    assert estimates["estimate"].to_numpy() == pytest.approx(fit.estimates["estimate"], abs=1e-12)
    assert [path.name for path in (out / "ggum").iterdir()] == ["mine.txt"]
    assert not (out / "comparison.csv").exists()

    for _ in range(2):  # the fit remembers the missing code, and scores may replace scores
        assert command("score", data, "--items", out, "--out", tmp_path / "new.csv")[0] == 0
    scores = pd.read_csv(tmp_path / "new.csv", dtype={"id": str})
    assert scores[["row", "id", "answered"]].iloc[2].tolist() == [4, "002", 11]
    for target in (data, out / "scores.csv", out / "estimates.csv"):
        before = target.read_bytes()
        assert command("score", data, "--items", out, "--out", target)[0] == 2
        assert target.read_bytes() == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit", "column `=q1`, row 2: -9.0 stands apart"),
        ("fit", "declare it with --missing"),
        ("fit --missing=-9 --trait A=2-3 --trait B=4-9", "Trait A has 2 of the 3 items"),
        ("fit --missing=-9 --trait A=2-5 --trait A=6-9", "Trait A is given twice"),
        ("fit --missing=-9 --trait 2-5", "NAME=ITEMS"),
        ("fit --missing=-9 --codes 1-2", "outside the item's codes, 1 to 2"),
        ("fit --missing=-9 --model cmgum", "Did you mean `cmggum`"),
        ("fit --missing=-9 --priors {slope=", "--priors as in a design file"),
        ("fit --missing=-9 --anchors q77", "Unknown item `q77`"),
        ("fit --missing=-9 --seed=-1", "whole number"),
        ("compare --missing=-9", "the same model"),
        ("compare --missing=-9 --model ggum", "two or more models"),
    ],
)
def test_mistakes_stop_before_anything_is_written(command, data, tmp_path, words, message):
    status, text = command(*words.split(), data, "--out", tmp_path / "out")
    assert status == 2
    assert message in text
    assert not (tmp_path / "out").exists()


def test_a_users_own_file_is_never_replaced(command, data, tmp_path):
    (tmp_path / "scores.csv").write_text("mine")
    status, text = command("fit", data, "--missing=-9", "--out", tmp_path, "--overwrite")
    assert (status, (tmp_path / "scores.csv").read_text()) == (2, "mine")
    assert "scores.csv is in the way" in text
    assert command("fit", data, "--missing=-9", "--out", data / "out")[0] == 2


def test_results_for_other_answers_give_way_only_when_asked(tmp_path):
    record = {"answers": "old", "files": ["fit.json", "../beside.csv"]}
    (tmp_path / "fit.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="results for other answers"):
        folders.claim(tmp_path, ["fit.json"], "new", overwrite=False)
    assert folders.claim(tmp_path, ["fit.json"], "new", overwrite=True) == {tmp_path / "fit.json"}


def test_a_failure_while_writing_leaves_the_earlier_result(tmp_path):
    def fail(stage):
        (stage / "fit.json").write_text("half")
        raise OSError("the disk is full")

    (tmp_path / "fit.json").write_text("whole")
    with pytest.raises(OSError, match="full"):
        folders.publish(tmp_path, {tmp_path / "fit.json"}, fail)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]

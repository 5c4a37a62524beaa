"""Answers in the files of Stata, SPSS and R."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
from rdata.conversion import convert_python_to_r_data, convert_python_to_r_object
from rdata.conversion.to_r import ConverterFromPythonToR
from rdata.parser import RObject
from rdata.unparser import unparse_file

from simstudy import InputError
from simstudy.irt.io.responses import read_answers, read_responses
from simstudy.irt.io.responses.coding import RIGHT_OR_WRONG

ANSWERS = np.random.default_rng(0).integers(4, size=(60, 4))
ANSWERS[:, 0] = np.where(ANSWERS[:, 0] == 1, 2, ANSWERS[:, 0])  # an unused category
ANSWERS[[3, 7], [1, 2]] = -1
NAMES = ["q1", "q2", "q3", "q4"]
CODES = pd.DataFrame(ANSWERS + 1.0, columns=NAMES).mask(ANSWERS < 0)
LABELS = ["Never", "Seldom", "Often", "Très souvent"]
WORDS = CODES.map(lambda code: LABELS[int(code) - 1], na_action="ignore")
VALUE_LABELS = dict(enumerate(LABELS, 1))


def values(data, **options):
    return read_responses(data, **options).responses.values


def r_object(value, **attributes):
    """An R vector or list with attributes. `kind` is its class."""
    made = value if isinstance(value, RObject) else convert_python_to_r_object(value)
    names = {"row_names": "row.names", "kind": "class"}
    given = {names.get(name, name): value for name, value in attributes.items()}
    made.attributes = ConverterFromPythonToR().convert_to_r_attributes(given)
    made.info.attributes, made.info.object = True, "class" in given
    return made


def r_frame(columns, names=NAMES, kind=("data.frame",)):
    made = convert_python_to_r_object([None] * len(columns))
    made.value = list(columns)
    automatic = np.ma.array([0, -len(ANSWERS)], np.int32, mask=[True, False])
    return r_object(made, names=np.array(names), kind=np.array(kind), row_names=automatic)


def r_factor(column, levels, kind):
    codes = pd.Index(levels).get_indexer(column).astype(np.int32) + 1
    return r_object(np.ma.masked_equal(codes, 0), levels=np.array(levels), kind=np.array(kind))


@pytest.fixture
def rds(tmp_path):
    def rds(made):
        data = convert_python_to_r_data(None)
        data.object = made
        unparse_file(tmp_path / "answers.rds", data, file_type="rds")
        return tmp_path / "answers.rds"

    return rds


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    def labelled(table, labels):
        path = tmp_path / f"answers.{request.param}"
        write = getattr(pyreadstat, f"write_{request.param}")
        write(table, path, variable_value_labels=dict.fromkeys(NAMES, labels))
        return path

    return labelled


def test_value_labels_leave_the_codes_and_may_be_named(labelled):
    path = labelled(CODES, VALUE_LABELS)
    assert np.array_equal(values(path), ANSWERS)
    assert "Value labels of q1: 1 = Never, 2 = Seldom," in " ".join(read_responses(path).notes)
    assert np.array_equal(values(path, labels=[label.upper() for label in LABELS]), ANSWERS)
    assert np.array_equal(values(path, labels="1,2,3,4"), ANSWERS)


def test_a_code_labelled_as_no_answer_is_no_category(labelled):
    path = labelled(CODES.fillna(5), VALUE_LABELS | {5: "Don’t know"})
    with pytest.raises(InputError, match="`q2`, row 4: 5 is labelled `Don’t know`"):
        values(path)
    for missing in (5, "don't know"):
        assert np.array_equal(values(path, missing=missing), ANSWERS)
    assert values(path, codes="1-5").max() == 4
    assert np.array_equal(values(labelled(CODES, VALUE_LABELS | {2: "Don't know"})), ANSWERS)


def test_codes_that_follow_the_alphabet_are_no_scale(labelled):
    encoded = dict(enumerate(sorted(LABELS), 1))
    table = WORDS.map({label: code for code, label in encoded.items()}.get)
    path = labelled(table, encoded)
    with pytest.raises(InputError, match="alphabetical order: Never, Often, Seldom"):
        values(path)
    assert np.array_equal(values(path, labels=LABELS), ANSWERS)
    kept = read_responses(path, codes="1-4")
    structure = kept.responses.structure
    again = read_answers(path, structure, kept.coding)
    assert np.array_equal(again.responses.values, table.fillna(0) - 1)
    with pytest.raises(InputError, match="alphabetical"):
        read_answers(path, structure)


def test_statas_tagged_missing_values(tmp_path):
    tagged = CODES.astype(object).where(CODES.notna(), "b")
    tags = {"q2": ["b"], "q3": ["b"]}
    pyreadstat.write_dta(tagged, tmp_path / "a.DTA", missing_user_values=tags)
    assert np.array_equal(values(tmp_path / "a.DTA"), ANSWERS)
    CODES.to_csv(tmp_path / "a.csv", index=False, na_rep=".b")
    assert np.array_equal(values(tmp_path / "a.csv"), ANSWERS)


def test_numbers_and_identifiers_that_stata_encoded(tmp_path):
    table = CODES.map("{:.0f}".format, na_action="ignore").assign(id=range(60))
    table["id"] = "p" + table["id"].astype(str)
    table.astype("category").to_stata(tmp_path / "a.dta", write_index=False)
    read = read_responses(tmp_path / "a.dta")
    assert np.array_equal(read.responses.values, ANSWERS)
    assert read.persons["id"].tolist() == table["id"].tolist()


def test_r_data_frames_and_their_names(tmp_path):
    named = CODES.astype("Int32").set_axis(pd.Index([f"p{n}" for n in range(60)], object))
    rdata.write_rda(tmp_path / "one.RData", {"answers": named, "key": np.arange(4)})
    read = read_responses(tmp_path / "one.RData", {"A": "1-4"})
    assert np.array_equal(read.responses.values, ANSWERS)
    assert read.persons["id"].tolist() == named.index.tolist()
    rdata.write_rda(tmp_path / "two.rda", {"pilot": named[:20], "study": {"data": named}})
    with pytest.raises(InputError, match=r"pilot, study\$data"):
        values(tmp_path / "two.rda")
    assert np.array_equal(values(tmp_path / "two.rda", sheet="study$data"), ANSWERS)
    rdata.write_rds(tmp_path / "none.rds", np.arange(4))
    with pytest.raises(InputError, match="holds no data frame"):
        values(tmp_path / "none.rds")


def test_r_matrices(rds):
    def matrix(**attributes):
        cells = np.ma.masked_less(ANSWERS.ravel("F"), 0).astype(np.int32)
        return r_object(cells, dim=np.array(ANSWERS.shape, np.int32), **attributes)

    assert np.array_equal(values(rds(matrix())), ANSWERS)
    read = read_responses(rds(r_frame([matrix(dimnames=[None, np.array(NAMES)])], ["resp"])))
    assert np.array_equal(read.responses.values, ANSWERS)
    assert read.responses.structure.items[0] == "resp.q1"


def test_r_factors(rds):
    def frame(table, levels, *kind):
        used = {name: [level for level in levels if level in set(table[name])] for name in NAMES}
        return rds(r_frame([r_factor(table[name], used[name], kind) for name in NAMES]))

    digits = CODES.map("{:.0f}".format)
    assert np.array_equal(values(frame(digits, "1234", "factor")), ANSWERS)
    assert np.array_equal(values(frame(digits, "1234", "ordered", "factor")), ANSWERS)
    assert np.array_equal(values(frame(WORDS, LABELS, "ordered", "factor")), ANSWERS)
    unordered = frame(WORDS, sorted(LABELS), "factor")
    with pytest.raises(InputError, match="`labels=`"):
        values(unordered)
    assert np.array_equal(values(unordered, labels=LABELS), ANSWERS)


def test_a_tibble_that_haven_read_from_spss(rds):
    kind = np.array(["haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double"])
    columns = [
        r_object(CODES[name].fillna(5).to_numpy(), na_values=np.array([5.0]), kind=kind)
        for name in NAMES
    ]
    assert np.array_equal(values(rds(r_frame(columns, kind=["tbl_df", "data.frame"]))), ANSWERS)


def test_r_columns_of_one_name_are_not_merged(rds):
    columns = [convert_python_to_r_object(CODES[name].to_numpy()) for name in NAMES]
    with pytest.raises(InputError, match="2 columns named `q1`"):
        values(rds(r_frame(columns, ["q1", "q1", "q3", "q4"])))


@pytest.mark.parametrize("suffix", ["dta", "rds", "RData"])
def test_a_damaged_or_empty_file_is_an_input_error(tmp_path, suffix):
    for content in (bytes(range(256)) * 9, b"", b"\x1f\x8b\x08", b"q1,q2\n1,2\n"):
        (path := tmp_path / f"a.{suffix}").write_bytes(content)
        with pytest.raises(InputError, match=f"a.{suffix} is not a readable"):
            values(path)


def test_doubtful_orders_of_levels():
    ordered = WORDS.astype(pd.CategoricalDtype(LABELS, ordered=True))
    with pytest.raises(InputError, match=r"`q3` has the order Très souvent < .*`reverse=`"):
        values(ordered.assign(q3=ordered["q3"].cat.reorder_categories(LABELS[::-1])))
    refusals = WORDS.fillna("Refused").astype(pd.CategoricalDtype([*LABELS, "Refused"], True))
    with pytest.raises(InputError, match="`Refused` at one end"):
        values(refusals)
    assert np.array_equal(values(refusals, missing="refused"), ANSWERS)


def test_an_ability_test_takes_ordered_levels():
    marks = pd.DataFrame(np.where(ANSWERS > 1, "right", "wrong"), columns=NAMES)
    marks = marks.astype(pd.CategoricalDtype(["wrong", "right"], ordered=True))
    assert np.array_equal(values(marks, codes=RIGHT_OR_WRONG), ANSWERS > 1)

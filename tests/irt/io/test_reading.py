import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.irt.io import sheets
from simstudy.irt.io.responses import read_answers, read_responses

ANSWERS = np.random.default_rng(0).integers(5, size=(120, 6))
ANSWERS[[3, 7], [1, 4]] = -1
NAMES = ["A1", "A2", "A3", "B1", "B2", "B3"]
LABELS = ["Strongly disagree", "Disagree", "N/A", "Agree", "Très d'accord"]


def frame(low=1):
    return pd.DataFrame(ANSWERS + low, columns=NAMES, dtype="Int64").mask(ANSWERS < 0)


def survey():
    table = frame().assign(Age=np.arange(120) % 40 + 18, gender=np.arange(120) % 2 + 1, note="a, b")
    table.insert(0, "Respondent ID", [f"{n:04}" for n in range(120)])
    return table


def csv(table, **options):
    return table.to_csv(**{"index": False} | options)


def values(data, *traits, **options):
    return read_responses(data, *traits, **options).responses.values


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "answers.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


FILES = {
    "from 0": csv(frame(0)),
    "centred": csv(frame().astype(float) - 3),
    "background": csv(survey()),
    "tabs, UTF-16": csv(survey(), sep="\t").encode("utf-16"),
    "semicolons": csv(survey().astype({"A1": float}), sep=";", decimal=","),
    "spaces": csv(frame(), sep=" ", na_rep="NA").replace(" ", "  "),
    "BOM, CRLF": "\ufeff" + csv(survey(), lineterminator="\r\n"),
    "Windows title": ("Enquête, 2024\n\n" + csv(frame())).encode("cp1252"),
    "padded title": "Wave 2,,,,,\n,,,,,\n" + csv(frame()),
    "empty rows": csv(survey()).replace("\n0005", "\n\n,,,,,,,,,\n0005") + ",,,,,,,,,\n\n",
    "no header": csv(frame(), header=False),
    "numbered header": csv(frame().set_axis(range(1, 7), axis=1)),
    "index": csv(frame(), index=True),
    "R's row names": csv(frame(), index=True, sep="\t", na_rep="NA").lstrip("\t"),
    "trailing commas": csv(frame()).replace("\n", ",\n"),
    "sep line": "sep=;\n" + csv(frame(), sep=";"),
}


@pytest.mark.parametrize("name", FILES)
def test_text_files_as_people_save_them(saved, name):
    assert np.array_equal(values(saved(FILES[name])), ANSWERS)


def test_workbooks_spss_files_and_arrays(tmp_path):
    with pd.ExcelWriter(tmp_path / "one.xlsx") as book:
        survey().to_excel(book, startrow=2, startcol=1, index=False)
        book.sheets["Sheet1"]["A1"] = "A title"
    assert np.array_equal(values(tmp_path / "one.xlsx"), ANSWERS)
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        frame()[:50].to_excel(book, sheet_name="pilot")
        frame().to_excel(book, sheet_name="main")
    with pytest.raises(InputError, match="pilot, main"):
        values(tmp_path / "two.xlsx")
    assert np.array_equal(values(tmp_path / "two.xlsx", sheet="main"), ANSWERS)
    coded = frame().fillna(99).astype(float)
    pyreadstat.write_sav(coded, tmp_path / "a.sav", missing_ranges={n: [99] for n in NAMES})
    assert np.array_equal(values(tmp_path / "a.sav"), ANSWERS)
    assert np.array_equal(values(frame().to_numpy(float, na_value=np.nan)), ANSWERS)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "sav"])
def test_a_damaged_or_empty_file_is_an_input_error(tmp_path, suffix):
    for content in (bytes(range(256)) * 9, b""):
        (path := tmp_path / f"a.{suffix}").write_bytes(content)
        with pytest.raises(InputError, match=f"a.{suffix}"):
            values(path)


def test_the_account_names_what_was_left_out(saved):
    read = read_responses(saved(FILES["background"]))
    assert read.persons["Respondent ID"].tolist()[:2] == ["0000", "0001"]
    assert "Not items: Age, gender, note." in read.notes
    assert "Trait 1, codes 1 to 5: A1, A2, A3, B1, B2, B3." in read.notes


@pytest.mark.parametrize("stray", [99, -9, -1, 9, 7, 6, 0, 2.5, "x", 1e30])
def test_a_stray_value_is_refused_with_its_place(saved, stray):
    table = frame().astype(object)
    table.loc[10, "B2"] = stray
    path = saved("A title\n" + csv(table))
    with pytest.raises(InputError, match="column `B2`, row 13"):
        values(path)
    expected = ANSWERS.copy()
    expected[10, 4] = -1
    assert np.array_equal(values(path, missing=[stray]), expected)


@pytest.mark.parametrize("code", [9, 99, -9])
def test_a_common_missing_code_is_no_category_either(code):
    table = frame()
    table.loc[40:, ["A1", "B3"]] = code
    with pytest.raises(InputError, match="column `A1`, row 40"):
        values(table)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 4), st.sampled_from([0, 1]), st.sets(st.integers(0, 5), max_size=4))
def test_an_unused_category_shifts_no_other(unused, low, items):
    answers = ANSWERS.copy()
    for item in items:
        answers[answers[:, item] == unused, item] = -1
    read = read_responses(pd.DataFrame(answers + low, columns=NAMES).mask(answers < 0))
    assert np.array_equal(read.responses.values, answers)
    assert read.responses.structure.categories == (5,) * 6


@pytest.mark.parametrize("unused", [1, 2, 3])
def test_nor_does_a_middle_one_that_no_item_uses(unused):
    expected = np.where(unused == ANSWERS, -1, ANSWERS)
    assert np.array_equal(values(frame().mask(unused == ANSWERS)), expected)


@pytest.mark.parametrize("shift", [-1, 1])
def test_one_item_on_other_codes_shifts_no_other(shift):
    with pytest.raises(InputError, match=r"column `B1`, row \d+: \d is a code of few items"):
        values(frame().assign(B1=frame()["B1"] + shift))


def test_columns_without_names_are_matched_only_where_that_is_safe(saved):
    path, traits = saved(FILES["no header"]), {"B": "4-6", "A": "1-3"}
    read = read_responses(path, traits)
    again = read_answers(path, read.responses.structure, read.coding)
    assert np.array_equal(again.responses.values, ANSWERS[:, [3, 4, 5, 0, 1, 2]])
    named = read_responses(frame(), traits)
    with pytest.raises(InputError, match="no column for these items"):
        read_answers(path, named.responses.structure, named.coding)


def test_mixed_formats():
    table = frame().assign(A2=frame()["A1"].clip(upper=2), B1=frame()["B1"].clip(upper=4))
    with pytest.raises(InputError, match="`A2` stops at 2"):
        values(table)
    assert read_responses(table, {"T": "1-6"}).responses.structure.categories == (5, 2, 5, 5, 5, 5)
    stated = read_responses(table, codes={"A2": (1, 2), "*": "1-6", "B1": "1-4"})
    assert stated.responses.structure.categories == (6, 2, 6, 4, 6, 6)


def test_labels_need_their_order(saved):
    table = frame(0).map(lambda code: LABELS[int(code)], na_action="ignore")
    path = saved(csv(table).replace("Agree", " AGREE"))
    with pytest.raises(InputError, match="labels"):
        values(path)
    assert np.array_equal(values(path, labels=LABELS), ANSWERS)
    with pytest.raises(InputError, match=r"row \d+: `Très d'accord` is not one of the labels"):
        values(path, labels=LABELS[:4])
    assert np.array_equal(values(table.astype(pd.CategoricalDtype(LABELS, ordered=True))), ANSWERS)


@pytest.mark.parametrize("items", ["5-7", "b1, B2,B3", "B1:B3", "B1-B3", "B*", [5, "B2", 7]])
def test_ways_to_name_a_traits_items(items):
    assert np.array_equal(values(survey(), {"B": items}), ANSWERS[:, 3:])


@pytest.mark.parametrize(
    ("change", "traits", "message"),
    [
        (lambda t: t.assign(A2=3), None, "constant.*: A2"),
        (lambda t: t.assign(A2=None), {"A": "A1:A3"}, "unanswered.*: A2"),
        (lambda t: t, {"A": "A1:A3", "B": "A3:B3"}, "`A3` is named in both A and B"),
        (lambda t: t, {"A": "A1,A2,A33"}, "no column `A33`. Did you mean `A3`"),
        (lambda t: t, {"A": "A1:A3", "B": ""}, "Trait B has no items"),
        (lambda t: t, {"A": "1-3"}, "`Respondent ID`, is not an item"),
        (lambda t: t, {"A": "2-99999999"}, "not among the 10 columns"),
        (lambda t: t.rename(columns={"A2": "A1"}), None, "2 columns named `A1`"),
        (lambda t: t.set_axis(["id", *"123456789"], axis=1), {"A": "4-6"}, "could mean"),
    ],
)
def test_mistakes_are_named(change, traits, message):
    with pytest.raises(InputError, match=message):
        values(change(survey()), traits)


def test_broken_rows_are_refused(saved):
    with pytest.raises(InputError, match="row 7 has 11 cells"):
        values(saved(csv(survey()).replace("0005,", "0005,1,")))
    with pytest.raises(InputError, match=r"quotation mark.*row 7"):
        values(saved(csv(survey().drop(columns="note")).replace("0005,", '"0005,')))


def test_limits(saved):
    with pytest.raises(InputError, match="1,000,000 rows"):
        values(saved("a,b,c\n" + "1,2,3\n" * sheets.MAX_ROWS))
    with pytest.raises(InputError, match="limit of 2,000"):
        values(np.tile([[0], [1]], 2001))
    with pytest.raises(InputError, match="limit is 11 categories"):
        values(np.tile(np.arange(12)[:, None], 3), {"A": "1-3"})


def test_answers_to_known_items_keep_their_coding():
    read = read_responses(frame())
    structure, saved = read.responses.structure, read.coding
    middling = frame().clip(2, 4)[NAMES[::-1]]
    expected = np.where(ANSWERS < 0, -1, ANSWERS.clip(1, 3))
    assert np.array_equal(read_answers(middling, structure, saved).responses.values, expected)
    with pytest.raises(InputError, match="from 0 or from 1"):
        read_answers(middling, structure)
    assert np.array_equal(read_answers(middling, structure, codes="1-5").responses.values, expected)
    for low in (0, 1):
        assert np.array_equal(read_answers(frame(low), structure).responses.values, ANSWERS)
    with pytest.raises(InputError, match="0 is outside the item's codes, 1 to 5"):
        read_answers(frame(0), structure, saved)
    with pytest.raises(InputError, match="no column for these items: B1"):
        read_answers(frame().drop(columns="B1"), structure, saved)


@pytest.mark.parametrize(("top", "stray"), [(4, 6), (2, 4)])
def test_a_little_used_code_beyond_a_gap_is_no_category(top, stray):
    table = frame().clip(upper=top)
    table.loc[10:15] = stray
    with pytest.raises(InputError, match=f"row 10: {stray} stands apart"):
        values(table)
    assert values(table, codes=(1, stray)).max() == stray - 1


def test_items_from_0_do_not_shift_longer_ones_from_1():
    table, traits = frame().assign(**(frame()[NAMES[:3]] % 2)), {"T": "1-6"}
    with pytest.raises(InputError, match=r"`A1`.*shorter items only"):
        values(table, traits)
    stated = values(table, traits, codes={"A1:A3": "0-1"})
    assert np.array_equal(stated[:, 3:], ANSWERS[:, 3:])


def test_ordered_items_bring_their_order_among_many_other_columns():
    table = frame(0).map(lambda code: LABELS[int(code)], na_action="ignore")
    table = table.astype(pd.CategoricalDtype(LABELS, ordered=True))
    table = table.assign(**dict.fromkeys("stuvwxyz", 1))
    assert np.array_equal(values(table, {"T": "1-6"}), ANSWERS)
    with pytest.raises(InputError, match="no order"):
        values(table, {"T": "1-6"}, labels=set(LABELS))


def test_the_account_names_a_row_that_ends_early(saved):
    lines = csv(frame()).splitlines()
    lines[2] = lines[2][2:]
    assert "the first, row 3," in " ".join(read_responses(saved("\n".join(lines))).notes)

import json

import numpy as np
import pytest

from simstudy import Dataset, InputError, Study
from simstudy.design.layout import Layout, PartKind
from simstudy.execution.replication import generate

TOP = "seed = 1"
LEVELS = "n = [10, 20]"
METHOD = 'estimator = "own.py:estimate"'
PRECISION = '[precision]\nmeasure = "bias"\nmcse = 0.1\nminimum = 10\nmaximum = 50'


def conditions(plan):
    return [plan.layout.levels_of(condition) for condition in plan.layout.conditions]


def keys(plan, kind="conditions"):
    return {entry.key for entry in getattr(plan.layout, kind)}


@pytest.mark.parametrize(
    ("old", "new", "key", "remedy"),
    [
        ("replications", "replicatons", "replicatons", "Did you mean `replications`?"),
        ("seed", "Seed", "Seed", "Did you mean `seed`?"),
        (TOP, "", "seed", "Add it"),
        ("= 5", "= -5", "replications", "greater than or equal to 1"),
        ("= 5", "= true", "replications", "write a number"),
        ("= 5", "= 2.5", "replications", "integer"),
        ("= 5", "= 1000000000", "replications", "the limit is"),
        ("replications = 5", "", "replications", "Add it"),
        (TOP, TOP + "\nlevel = 95", "level", "less than 1"),
        (TOP, TOP + "\nmemory_limit = 4", "memory_limit", "give a unit"),
        ('"own.py:generate"', '"cmgum"', "data.generator", "Did you mean `cmggum`?"),
        ("own.py:generate", "own.py:generat", "data.generator", "Did you mean `generate`?"),
        ("own.py:generate", "other.py:generate", "data.generator", "no file"),
        ("own.py:generate", "no_such_module:generate", "data.generator", "No module named"),
        ("generator =", "generater =", "data.generator", "`generater`"),
        ("[data]", "[data]\nshfit = 1", "data.shfit", "Did you mean `shift`?"),
        ("[data]", "[data]\nlevel = 0.9", "data.level", "Move it above"),
        ("[data]", "[data]\nn = 5", "factors.n", "Keep one"),
        ("[data]", "[data]\nshift = nan", "data.shift", "Give a number"),
        ("[data]", "[data]\nshift = 2020-01-01", "data.shift", "Use numbers"),
        ("[data]", '[data]\nitems = "items.csv"', "data.items", "no file"),
        (LEVELS, "", "data.n", "Give it a value"),
        (LEVELS, "n = []", "factors.n", "List some"),
        (LEVELS, "n = 10", "factors.n", "such as [10]"),
        (LEVELS, "n = [10, 10.0]", "factors.n", "duplicate"),
        (LEVELS, "n = { a = 10, b = 10 }", "factors.n", "duplicate"),
        (LEVELS, f"n = {[*range(400)]}\nshift = {[*range(400)]}", "factors", "the limit is"),
        (f"[methods.mean]\n{METHOD}", "", "methods", "Add a [methods.NAME]"),
        (METHOD, METHOD + "\ntrimm = 1", "methods.mean.trimm", "Did you mean `trim`?"),
        (METHOD, "", "methods.mean.estimator", 'Add estimator = "file.py:name"'),
        (METHOD, "trim = 1", "methods.mean.estimator", 'Add estimator = "file.py:name"'),
        ("estimator =", "estimater =", "methods.mean.estimater", "Did you mean `estimator`?"),
        (METHOD, f"{METHOD}\n[methods.twin]\n{METHOD}", "methods.twin", "same as"),
        (METHOD, METHOD + "\n[[exclude]]\nm = 10", "exclude.m", "Use one of: n"),
        (METHOD, METHOD + "\n[[exclude]]\nn = 35", "exclude.n", "Use one of: 10, 20"),
        (METHOD, METHOD + "\n[[exclude]]\nn = [10, 20]", "exclude", "Exclude fewer"),
        (TOP, TOP + '\ncommon_random_numbers = ["m"]', "common_random_numbers", "Use one of"),
        (METHOD, f"{METHOD}\n{PRECISION}", "replications", "Remove one"),
        ("replications = 5", PRECISION.replace("bias", "bais"), "precision.measure", "`bias`"),
        ("replications = 5", PRECISION.replace("50", "5"), "precision.maximum", "Raise it"),
        ("replications = 5", PRECISION.replace("mcse", "mcsee"), "precision.mcsee", "`mcse`"),
    ],
)
def test_a_mistake_is_refused_with_the_file_the_key_and_the_remedy(planned, old, new, key, remedy):
    with pytest.raises(InputError) as caught:
        planned((old, new))
    assert f"design.toml: `{key}`" in str(caught.value)
    assert remedy in str(caught.value)


def test_unreadable_files_are_explained(planned, tmp_path):
    with pytest.raises(InputError, match=r"not valid TOML.*line 2"):
        planned((TOP, "seed = “1”"))
    with pytest.raises(InputError, match=r"line 2 of .*own\.py: ZeroDivisionError"):
        planned(own="x = 1\ny = x / 0")
    (tmp_path / "wide.toml").write_text("seed = 1", encoding="utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        Study.from_file(tmp_path / "wide.toml")


def test_a_file_saved_on_windows_gives_the_same_plan(planned, tmp_path):
    clean, path = planned(), tmp_path / "design.toml"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Study.from_file(path).plan().layout == clean.layout


def test_the_generator_and_the_estimators_may_refuse_a_condition():
    def make(streams, *, n):
        return Dataset(n, {})

    def outline(settings):
        if settings["n"] < 0:
            raise InputError("it is negative.", "n")
        return settings["n"]

    def fit(data, rng, k):
        return {}

    def check(options, n):
        if options["k"] > n:
            raise InputError("it exceeds n.", "k")

    make.validate, fit.validate = outline, check
    study = Study(make, methods={"m": {"estimator": fit, "k": 3}}, seed=1, replications=1)
    with pytest.raises(InputError, match=r"`factors\.n`: it is negative"):
        study.replace(factors={"n": [5, -1]}).plan()
    with pytest.raises(InputError, match=r"`methods\.m\.k`: it exceeds n"):
        study.replace(factors={"n": [5, 2]}).plan()


def test_exclusions_go_by_label_and_need_all_their_factors_to_match(planned):
    plan = planned(
        (LEVELS, "n = [10, 20, 30]\nshift = { none = 0, some = 1 }"),
        (METHOD, METHOD + '\n[[exclude]]\nn = [10, 20.0]\nshift = "some"'),
    )
    assert [tuple(c.values()) for c in conditions(plan)] == [
        (10, "none"),
        (20, "none"),
        (30, "none"),
        (30, "some"),
    ]


def test_listed_conditions_are_crossed_with_factors_and_completed_from_data(planned):
    listed = "\n[[conditions]]\nshift = 1\nitems = 2\n[[conditions]]\nshift = 3"
    plan = planned(("[data]", "[data]\nitems = 7"), (METHOD, METHOD + listed))
    assert [call.keywords for call in plan.program.conditions] == [
        {"shift": shift, "items": items, "n": n}
        for shift, items in ((1, 2), (3, 7))
        for n in (10, 20)
    ]
    with pytest.raises(InputError, match="condition 2 does not set it"):
        planned((METHOD, METHOD + listed))


def test_identity_ignores_order_labels_number_types_and_where_a_setting_stands(planned):
    base = planned((LEVELS, "n = [10, 20]\nshift = [1]"))
    for edits in (
        [(LEVELS, "shift = [1.0]\nn = { large = 20.0, small = 10 }")],
        [("[data]", "[data]\nshift = 1"), ("methods.mean", "methods.renamed")],
        [(LEVELS, "[[conditions]]\nn = 20\nshift = 1\n[[conditions]]\nn = 10\nshift = 1")],
    ):
        other = planned(*edits)
        assert keys(other) == keys(base)
        assert keys(other, "methods") == keys(base, "methods")
    assert not keys(planned((LEVELS, "n = [10, 20]\nshift = [2]"))) & keys(base)


def test_only_the_named_factors_share_random_numbers(planned):
    def errors(shared):
        plan = planned(
            (LEVELS, "n = [10, 20]\nshift = [0, 4]"),
            (TOP, f"{TOP}\ncommon_random_numbers = {shared}"),
        )
        datasets = [generate(plan.program, condition, 1) for condition in range(4)]
        return [round(dataset.data[0] - dataset.truth["mu"], 9) for dataset in datasets]

    assert len(set(errors("false"))) == 4
    assert len(set(errors("true"))) == 1
    a, b, c, d = errors('["shift"]')
    assert a == b != c == d


def test_an_input_is_fingerprinted_by_content_and_streamed_by_name(planned, tmp_path):
    (tmp_path / "bank").mkdir()
    (tmp_path / "bank" / "a.csv").write_text("1")
    edit = ("[data]", '[data]\nitems = { file = "bank/a.csv", all = ["./bank", "bank", "/"] }')
    before = planned(edit)
    assert before.program.conditions[0].keywords["items"] == {
        "file": str(tmp_path / "bank" / "a.csv"),
        "all": [str(tmp_path / "bank"), "bank", "/"],
    }
    (tmp_path / "bank" / "b.csv").write_text("2")
    after = planned(edit)
    assert not keys(after) & keys(before)
    assert after.program.conditions[0].stream == before.program.conditions[0].stream


def test_a_declared_path_starts_from_the_designs_folder_alone(planned, tmp_path, monkeypatch):
    own = (
        "def generate(streams, *, n, items): ...\n"
        "def estimate(data, rng): ...\n"
        "generate.paths = ['items']"
    )
    edit = ("[data]", '[data]\nitems = "bank"')
    (tmp_path / "elsewhere" / "bank").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "elsewhere")  # what is read from here would not be fingerprinted
    with pytest.raises(InputError, match=r"`data\.items`: there is no file .* design's folder"):
        planned(edit, own=own)
    (tmp_path / "bank").mkdir()
    assert planned(edit, own=own).program.conditions[0].keywords["items"] == str(tmp_path / "bank")


def test_a_design_under_the_home_folder_opens_as_it_was_named(planned, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert planned().layout == Study.from_file("~/design.toml").plan().layout


def test_a_setting_may_name_code(planned):
    edit = (METHOD, METHOD + '\ntrim = { rule = "rules.py:half" }')
    before = planned(edit, rules="def half(x): return x / 2")
    assert before.program.methods[0].keywords["trim"]["rule"](3) == 1.5
    after = planned(edit, rules="def half(x): return x // 2")
    assert keys(after, "methods") != keys(before, "methods")
    assert keys(after) == keys(before)


def test_a_layout_is_read_back_with_the_kind_of_each_part(tmp_path):
    def estimate(data, rng): ...

    estimate.version = 3
    (tmp_path / "a.csv").write_text("1")
    data = {"items": tmp_path / "a.csv", "rule": lambda: 1}
    study = Study(lambda s, **_: None, data=data, methods={"m": estimate}, seed=1, replications=1)
    layout = study.plan().layout
    assert {part.kind for part in layout.parts | layout.methods[0].parts} == set(PartKind)
    assert Layout.from_json(json.loads(json.dumps(layout.to_json()))) == layout


def test_the_level_reaches_estimators_that_ask_for_it():
    methods = {"asks": lambda data, rng, level: {}, "not": lambda data, rng, **options: {}}
    study = Study(lambda streams: None, methods=methods, seed=1, replications=1, level=0.8)
    assert [call.keywords for call in study.plan().program.methods] == [{"level": 0.8}, {}]


def test_arrays_and_ranges_serve_as_levels():
    factors = {"n": np.arange(2), "k": range(1), "w": [np.ones(2), "flat"]}
    methods = {"m": lambda data, rng: {}}
    study = Study(
        lambda streams, **_: None, factors=factors, methods=methods, seed=1, replications=1
    )
    assert list(study.plan().layout.factors.values()) == [
        [0, 1],
        [0],
        ["[1, 1]", "flat"],
    ]


@pytest.mark.parametrize(
    ("header", "remedy"),
    [
        ("[methods]", "[methods.NAME]"),
        ("[methods.trim0.1]", '[methods."trim0.1"]'),
        ("[exclude]\nn = 10\n[methods.mean]", "[[exclude]]"),
    ],
)
def test_a_mistaken_header_is_shown_the_right_one(planned, header, remedy):
    with pytest.raises(InputError) as error:
        planned(("[methods.mean]", header))
    assert remedy in str(error.value)

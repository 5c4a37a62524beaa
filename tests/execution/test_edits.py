"""Awkward but real edits between two runs: each is noticed, and harmless ones stay free.

Every edit has a method of its own, so one study tries a whole table. A redone study proves that
each edit does change results.
"""

import re
import shutil
import sys
import textwrap

import pandas as pd
import pyreadstat
import pytest

import simstudy
from simstudy import InputError

PREAMBLE = """
import dataclasses, enum, functools, glob, importlib, os, sqlite3, subprocess, sys, tempfile
from pathlib import Path
from typing import NamedTuple
import numpy as np
import pandas as pd
import pyarrow.csv
import pyreadstat
from scipy.special import expit, ndtr
from simstudy import Dataset

HERE = Path(__file__).parent

def generate(streams):
    return Dataset(streams.fresh.normal(size=5), {"mu": 0})
"""
# A name, the code that it needs, the estimate, and files. «old|new» marks the edit.
CODE_EDITS = [
    ("keyword", "", "rng.normal(«loc|scale»=5)", {}),
    ("link", "LINK = «expit|ndtr»", "LINK(1.0)", {}),
    (
        "into_try",
        """
        def guarded():
            x = 1«
            x = x / 0|»
            try:«|
                x = x / 0»
                return x
            except ZeroDivisionError:
                return 7
        def outer():
            try:
                return guarded()
            except ZeroDivisionError:
                return 8
        """,
        "outer()",
        {},
    ),
    (
        "inner_import",
        "def late():\n    from pkg import sub\n    return sub.value()",
        "late()",
        {"pkg/__init__.py": "", "pkg/sub.py": "def value(): return «1|2»"},
    ),
    (
        "relative_import",
        "from deep.front import value as deep_value",
        "deep_value()",
        {
            "deep/front.py": "def value():\n    from .back import K\n    return K",
            "deep/back.py": "K = «1|2»",
        },
    ),
    (
        "in_dict",
        "import a1\nBY_NAME = {'a': a1}",
        "BY_NAME['a'].f()",
        {"a1.py": "f = lambda: «1|2»"},
    ),
    ("in_default", "import a2\ndef use(m=a2): return m.K", "use()", {"a2.py": "K = «1|2»"}),
    ("star", "from a3 import *", "starred()", {"a3.py": "def starred(): return «1|2»"}),
    ("by_getattr", "import a4", "getattr(a4, 'K' + '1')", {"a4.py": "K1 = «1|2»"}),
    ("series_index", "S = pd.Series([1.0, 2.0], index=list('«ab|ba»'))", "S['a']", {}),
    ("frame_index", "F = pd.DataFrame({'x': [1.0, 2.0]}, [«0, 1|1, 0»])", "F.loc[0, 'x']", {}),
    ("mask", "M = np.ma.array([1.0, 2.0], mask=[«0, 1|1, 0»])", "M.mean()", {}),
    (
        "tuple_method",
        "class Pair(NamedTuple):\n  a: int\n  def f(self): return self.a + «1|2»\nPAIR = Pair(1)",
        "PAIR.f()",
        {},
    ),
    (
        "post_init",
        """
        @dataclasses.dataclass
        class Prior:
            sd: float
            def __post_init__(self): self.scale = self.sd * «1|2»
        PRIOR = Prior(1.0)
        """,
        "PRIOR.scale",
        {},
    ),
    ("enum_value", "class Size(enum.Enum):\n    BIG = «1|2»", "Size.BIG.value", {}),
    (
        "base_class",
        "class Base:\n    def f(self): return «1|2»\nclass Child(Base): pass",
        "Child().f()",
        {},
    ),
    (
        "decorator",
        "def twice(f): return lambda: «2|3» * f()\n@twice\ndef one(): return 1",
        "one()",
        {},
    ),
    (
        "registry",
        """
        LOSSES = {}
        def register(f): LOSSES[f.__name__] = f
        @register
        def squared(): return «1|2»
        """,
        "LOSSES['squared']()",
        {},
    ),
    ("amended", "TUNING = {'k': 0}\nTUNING['k'] = «1|2»", "TUNING['k']", {}),
    ("order", "A = 1\n«B = A\nA = 2|A = 2\nB = A»", "B", {}),
    (
        "earlier_draw",
        "RNG = np.random.default_rng(1)\nUNUSED = RNG.normal(size=«1|2»)\nBANK = RNG.normal()",
        "BANK",
        {},
    ),
    ("lambdas", "LOW, HIGH = (lambda: 0), (lambda: «1|2»)", "HIGH()", {}),
    ("dict_order", "WEIGHTS = {«'a': 1, 'b': 2|'b': 2, 'a': 1»}", "[*WEIGHTS.values()][0]", {}),
    ("integer", "STEP = «2|2.0»", "len(str(STEP))", {}),
    ("query", "CUT = «0|2»", "len(pd.DataFrame({'x': [1]}).query('x > @CUT'))", {}),
    (
        "formula",
        "import a5",
        "pd.eval('a5.f(1)', engine='python')",
        {"a5.py": "def f(x): return «1|2»"},
    ),
    (
        "built_formula",
        "def squash(x): return «1|2»\nTERM = 'squash'",
        "pd.eval(f'{TERM}(1)', engine='python')",
        {},
    ),
    ("lazy_module", "lazy import a6", "a6.f()", {"a6.py": "def f(): return «1|2»"}),
    ("lazy_name", "lazy from a7 import K7", "K7", {"a7.py": "K7 = «1|2»"}),
    (
        "lazy_twice",
        "lazy import a8",
        "a8.f()",
        {"a8.py": "lazy import a9\ndef f(): return a9.K", "a9.py": "K = «1|2»"},
    ),
    ("frozen", "FROZEN = frozendict(k=«1|2»)", "FROZEN['k']", {}),
    ("template", "WIDTH = «1|2»", "t'{WIDTH}'.values[0]", {}),
    ("unpacked", "ROWS = [[«1|2»], [3]]", "sum([*row for row in ROWS])", {}),
    (
        "unknown_types",
        """
        @dataclasses.dataclass
        class Typed:
            k: OnlyForMypy
        class Named(NamedTuple):
            k: list[OnlyForMypy]
        def typed(x: OnlyForMypy) -> OnlyForMypy: return Named(Typed(x).k).k + «1|2»
        """,
        "typed(1)",
        {},
    ),
    ("cached", "@functools.cache\ndef slow(): return «1|2»", "slow()", {}),
]
FILE_EDITS = [
    ("text", "", "np.loadtxt('w.txt')", {"w.txt": "«1|2»"}),
    ("joined", "", "np.loadtxt(HERE / 'data' / 'w.csv')", {"data/w.csv": "«1|2»"}),
    (
        "same_name",
        "",
        "np.loadtxt('a/v.csv') - np.loadtxt('b/v.csv')",
        {"a/v.csv": "«1|2»", "b/v.csv": "5"},
    ),
    ("computed", "", "np.loadtxt(chr(113) * 2)", {"qq": "«1|2»"}),
    ("at_import", "TABLE = np.loadtxt(chr(114) * 2)", "TABLE", {"rr": "«1|2»"}),
    ("stata", "", "pyreadstat.read_dta('cohort.dta')[0]['x'][0]", {"cohort.dta": "«1|2»"}),
    (
        "c_reader",
        "",
        "pyarrow.csv.read_csv(os.path.join(HERE, 'c', f'wave{len(data)}.dat'))[0][0].as_py()",
        {"c/wave5.dat": "x\n«1|2»\n"},
    ),
    ("script", "", "float(subprocess.check_output(['sh', 'fit.R']))", {"fit.R": "echo «1|2»"}),
    (
        "shell",
        "",
        "float(subprocess.check_output('cat ' + chr(115) * 2 + ' ;', shell=True))",
        {"ss": "«1|2»"},
    ),
    (
        "imported_by_text",
        "",
        "__import__('runpy').run_path(chr(116) * 2 + '.py')['K']",
        {"tt.py": "K = «1|2»"},
    ),
    ("plugin", "", "importlib.import_module(chr(118) * 2).K", {"vv.py": "K = «1|2»"}),
    ("listed", "", "len(glob.glob('waves/*'))", {"waves/1": "", "waves/«1|2»": ""}),
]
EDITS = CODE_EDITS + FILE_EDITS
SCRIPT = """
import json, simstudy
methods = {name[3:]: method for name, method in list(globals().items()) if name.startswith("by_")}
study = simstudy.Study(generate, methods=methods, seed=1, replications=int(sys.argv[1]))
try:
    simstudy.run(study, "out", workers=1, report=False, quiet=True, redo="redo" in sys.argv)
except simstudy.InputError as error:
    sys.exit(str(error))
"""


def version(text, is_edited):
    return re.sub(r"(?s)«(.*?)\|(.*?)»", r"\2" if is_edited else r"\1", text)


def write_files(folder, files, is_edited):
    for name, text in files.items():
        path = folder / version(name, is_edited)
        path.parent.mkdir(exist_ok=True)
        if path.suffix == ".dta":
            pyreadstat.write_dta(pd.DataFrame({"x": [float(version(text, is_edited))]}), path)
        else:
            path.write_text(version(text, is_edited))
    for cache in folder.rglob("__pycache__"):  # which may miss an edit within the same second
        shutil.rmtree(cache)


def write_table(project, is_edited, replications):
    code = PREAMBLE + "def by_control(data: OnlyForMypy, rng): return {'mu': data.mean()}\n"
    for name, needs, estimate, files in EDITS:
        method = f"def by_{name}(data, rng): return {{'mu': float({estimate})}}"
        code += f"{textwrap.dedent(version(needs, is_edited))}\n{version(method, is_edited)}\n"
        write_files(project.folder, files, is_edited)
    names = ["control", *(edit[0] for edit in EDITS)]
    methods = {name: {"estimator": f"table.py:by_{name}"} for name in names}
    data = {"generator": "table.py:generate"}
    project.write(data=data, factors=None, methods=methods, replications=replications)
    write_files(project.folder, {"table.py": code, "script.py": code + SCRIPT}, is_edited)


@pytest.mark.parametrize("interface", ["design", pytest.param("script", marks=pytest.mark.slow)])
def test_every_edit_is_noticed_and_touches_its_own_method_alone(project, interface, monkeypatch):
    def run(replications, redo=False):
        if interface == "script":
            process = project.launch(sys.executable, "script.py", str(replications), "redo" * redo)
            return process.output() if process.wait(180) else None
        try:
            project.run(redo=redo)
        except InputError as error:
            return str(error)

    def estimates():
        results = simstudy.load(project.out)
        assert set(results.fits["status"]) == {"ok"}, results.fits["error"].dropna().tolist()
        return results.estimates.query("replication == 1").set_index("method")["estimate"]

    monkeypatch.chdir(project.folder)
    write_table(project, is_edited=False, replications=2)
    assert run(2) is None
    before = estimates()
    write_table(project, is_edited=True, replications=3)
    refusal = run(3)
    assert "spot check" not in refusal
    touched = re.search(r"stored fits, of (.*) in 1 condition", refusal)[1].split(", ")
    assert set(touched) == {edit[0] for edit in EDITS}
    assert run(3, redo=True) is None
    assert list(before.index[estimates() == before]) == ["control"]


FREE = '''
«|"""A docstring."""
import json, textwrap
from functools import partial
»from dataclasses import dataclass
import helpers

SHRINK = «0.5|(
    0.5  # a comment
)»
«|NEW = np.arange(3)
»
def unrelated(): return «1|2»
«|type Sample = list[float]»

@dataclass
class Shrunk:
    «|"""Pulls the mean to zero."""»
    by: float
    def __call__(self, data, rng):
        mean = data.«mean()|mean(\n        )»
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "x.npy"), mean)
            mean = np.load(Path(folder, "x.npy"))
        Path("last.log").write_text(str(mean))
        subprocess.run(f"echo {mean} > handed.out", shell=True)
        subprocess.run(["cat", "handed.out"], capture_output=True)
        return {«'mu'|"mu"»: helpers.used(float(mean)) * self.by}

shrunk = Shrunk(SHRINK)
«|stronger = Shrunk(0.1)
paused = partial(mean, pause=0)
paused.__name__ = "paused"
if __name__ == "__main__":
    print(NEW)»
'''
HELPERS = "def used(x):«|\n    'Doubles.'»\n    return 2 * x\ndef unused(): return «1|2»"


def test_harmless_edits_a_new_method_and_a_move_are_free(project, monkeypatch, tmp_path_factory):
    def write(is_edited, methods, replications):
        code = "import subprocess, tempfile\n" + version(FREE, is_edited)
        project.write(code, methods=methods, replications=replications)
        write_files(project.folder, {"helpers.py": HELPERS}, is_edited)

    monkeypatch.chdir(project.folder)
    write(False, ["shrunk", "resampled"], 3)
    project.run()
    (project.folder / "new.py").write_text("def median(data, rng): return {'mu': sorted(data)[2]}")
    names = ("paused", "resampled", "stronger", "shrunk")
    methods = {name: {"estimator": f"own.py:{name}"} for name in names}
    write(True, {"median": {"estimator": "new.py:median"}} | methods, 4)
    moved = shutil.copytree(project.folder, tmp_path_factory.mktemp("moved") / "study")
    (moved / "last.log").write_text("another study has run here")
    monkeypatch.chdir(moved)
    results = simstudy.run(
        moved / "design.toml", moved / "out", client=project.client, report=False
    )
    assert [run["fits"] for run in results.study.manifest["runs"]] == [12, 28]
    assert results.study.remarks() == []


def test_undoing_the_edit_of_an_input_brings_its_fits_back(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("def mean(data, rng): return {'mu': float(Path(chr(119)).read_text())}")
    for weight, redo in ((1, False), (2, True), (1, False)):
        (project.folder / "w").write_text(str(weight))
        results = project.run(redo=redo)
        assert set(results.estimates["estimate"]) == {weight}
    assert [run["fits"] for run in results.study.manifest["runs"]] == [12, 12]
    (project.folder / "w").unlink()
    with pytest.raises(InputError, match="in the method mean, the file w is missing"):
        project.run()


def test_an_input_that_is_edited_during_a_run_stops_it_before_they_mix(project):
    code = """
    def mean(data, rng):
        time.sleep(0.05)
        return {"mu": float(Path(chr(119)).read_text())}
    """
    project.write(code, replications=2000)
    (project.folder / "w").write_text("1")
    driver = project.start("--workers", "1")
    project.until(project.stored)
    (project.folder / "new").write_text("2")
    (project.folder / "new").replace(project.folder / "w")
    assert driver.wait(120) == 2
    assert "w changed during the run" in driver.output()
    assert set(simstudy.load(project.out).estimates["estimate"]) == {1}


def test_a_named_file_that_compiled_code_rewrites_is_scratch(project, monkeypatch):
    code = """
    import pyarrow, pyarrow.parquet as pq
    def mean(data, rng):
        pq.write_table(pyarrow.table({"x": data}), "trace.parquet")
        return {"mu": data.mean()}
    """
    monkeypatch.chdir(project.folder)
    (project.folder / "trace.parquet").write_text("left by another study")
    project.write(code)
    assert len(project.run().fits) == 12
    (project.folder / "trace.parquet").write_text("and by yet another")
    assert len(project.run(replications=7).fits) == 14


def test_a_function_that_only_an_options_formula_names_counts(project):
    code = """
    import pandas as pd
    def clipped(x): return min(x, %d)
    def mean(data, rng, formula): return {"mu": pd.eval(formula, engine="python")}
    """
    methods = {"m": {"estimator": "own.py:mean", "formula": "clipped(9)"}}
    project.write(code % 3, methods=methods)
    assert set(project.run().estimates["estimate"]) == {3}
    project.write(code % 4, methods=methods)
    with pytest.raises(InputError, match=r"the code `clipped` \(setting `formula`\) has changed"):
        project.run()


def test_inputs_count_when_the_results_folder_holds_the_design(project):
    study = project.folder / "out" / "study"
    study.mkdir(parents=True)
    project.write("def mean(d, rng): return {'mu': np.loadtxt(Path(__file__).with_name('w.txt'))}")
    for file in (project.design, project.code):
        shutil.copy(file, study)
    project.design = study / "design.toml"
    (study / "w.txt").write_text("1")
    project.run()
    (study / "w.txt").write_text("2")
    with pytest.raises(InputError, match=r"the file w\.txt has changed"):
        project.run()

"""`help()` on each name of the studies' interface gives its arguments."""

import inspect
import re

import pytest

import simstudy

NAMES = ["run", "load", "replay", "performance", "calibrate", "archive", "Study", "Results"]
NAMES += ["Dataset", "Estimate", "Estimation", "InputError"]
METHODS = ["summary", "contrasts", "variation", "headline", "figure", "write"]
PUBLIC = [getattr(simstudy, name) for name in NAMES]
PUBLIC += [simstudy.Study.from_file, *(getattr(simstudy.Results, name) for name in METHODS)]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__qualname__)
def test_every_argument_is_listed(public):
    section = inspect.getdoc(public).partition("Parameters\n----------\n")[2]
    listed = re.findall(r"\w+", " ".join(re.findall(r"(?m)^(\S.*?) : ", section)))
    assert listed == [name for name in inspect.signature(public).parameters if name != "self"]

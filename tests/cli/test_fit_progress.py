import io
import time

import numpy as np
import pytest
from rich.console import Console

from simstudy.cli import fit_progress
from simstudy.cli.fit_progress import FitDisplay, showing_progress
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.progress import Subject, announce, concerning, listening
from simstudy.mcmc.diagnostics import diagnose

OPTIONS = GibbsOptions(min_ess=1000)


def display_on(terminal):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=terminal, width=200, _environ={"TERM": "xterm"})
    return FitDisplay(console), screen


def test_a_line_gives_the_model_the_draws_and_the_worst_diagnostics():
    display, screen = display_on(terminal=False)
    draws = np.random.default_rng(0).normal(size=(3, 4, 100))
    draws[1, 0] += 1
    with listening(display.hear), concerning(Subject("ggum", 2, 3, OPTIONS)):
        announce("sampling", np.split(draws, 2, -1))
        display.refresh()
    display.refresh()  # of a finished fit, nothing
    worst = diagnose(draws[1:2])
    ess = min(*worst.ess_bulk, *worst.ess_tail)
    assert screen.getvalue().partition(" ")[2] == (
        f"ggum (2 of 3): sampling, 100 draws, R-hat {worst.rhat[0]:.3f} (needs 1.01), "
        f"ESS {ess:.0f} (needs 1,000)\n"
    )


def test_a_terminals_line_is_erased_for_other_text_and_leaves_stdout_alone(capsys):
    display, screen = display_on(terminal=True)
    with listening(display.hear):
        announce("[bold]assessing")
        display.refresh()
        assert screen.getvalue().endswith("[bold]assessing")
        display.tell("Done.")
    assert screen.getvalue().endswith("\x1b[2K")
    assert "\x1b[?25h" in screen.getvalue()  # the cursor is back
    assert capsys.readouterr().out == "Done.\n"


@pytest.mark.parametrize(("seconds", "logged"), [(0.02, True), (60, False)])
def test_a_log_gets_lines_by_the_clock_not_by_announcement(monkeypatch, capsys, seconds, logged):
    monkeypatch.setattr(fit_progress, "LOG_SECONDS", seconds)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    with showing_progress():
        announce("compiling")
        time.sleep(0.3)
    out, err = capsys.readouterr()
    assert out == ""
    assert (err.count(" compiling\n") > 1) == logged == bool(err)


def test_without_a_listener_the_draws_are_not_even_read():
    class Unreadable:
        def __iter__(self):
            raise RuntimeError("read")

    with listening(print), pytest.raises(RuntimeError):
        announce("sampling", Unreadable())
    announce("sampling", Unreadable())

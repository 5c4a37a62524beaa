"""How an estimator says what it is doing, to a listener if there is one.

The listener is in a context variable, so no function passes it on. A study's workers have none, and
`announce` then returns at once. A thread pool does not inherit the context: announce from the loop
that calls the pool.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from numpy.typing import NDArray

from simstudy.irt.estimators.options import Options

FINISHED = "finished"


class Subject(NamedTuple):
    """The fit that announcements are about: the ``number``-th of ``total``."""

    model: str
    number: int
    total: int
    options: Options


class Announcement(NamedTuple):
    stage: str
    blocks: tuple[NDArray, ...]
    subject: Subject | None


Listener = Callable[[Announcement], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_subject: ContextVar[Subject | None] = ContextVar("subject", default=None)


def announce(stage: str, blocks: Sequence[NDArray] = ()) -> None:
    """Say that a stage has begun or, by repeating it, how far it has come.

    Parameters
    ----------
    stage : as users read it, such as "compiling and warming up".
    blocks : the draws kept so far, each (parameters, chains, draws). The listener diagnoses them
        when it needs to, perhaps in another thread, so the arrays must not change afterwards.
    """
    if listener := _listener.get():
        listener(Announcement(stage, tuple(blocks), _subject.get()))


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Give ``listener`` every announcement made in this context."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def concerning(subject: Subject) -> Iterator[None]:
    """Label the announcements made in this context, and end them with `FINISHED`."""
    token = _subject.set(subject)
    try:
        yield
    finally:
        announce(FINISHED)
        _subject.reset(token)

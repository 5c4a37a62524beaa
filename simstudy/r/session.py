"""A running R, and what its replies become in Python: values, warnings and errors."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Collection
from importlib.util import find_spec
from multiprocessing import Pipe
from typing import NoReturn

from simstudy.contracts import InputError
from simstudy.execution.children import FAMILY_VARIABLE
from simstudy.r.from_r import from_r
from simstudy.r.values import RValue, character

OLDEST_R = (4, 2)
_INSTALL_R = (
    "Install R 4.2 or later from CRAN, your system's packages or conda-forge (r-base), and put it "
    "on the PATH or set R_HOME."
)
_INSTALL_BRIDGE = 'Install simstudy with its `r` extra, as in pip install ".[r]".'
#: rpy2 then needs no compiler, and the messages that say "did not converge" are in English.
_ENVIRONMENT = {"RPY2_CFFI_MODE": "ABI", "LANGUAGE": "en"}


class RError(RuntimeError):
    """An error in R, with R's own message."""


class RWarning(UserWarning):
    """A warning in R."""


def check_installation() -> None:
    """Say what to install, unless R can be started."""
    home = os.environ.get("R_HOME")
    program = shutil.which("R", path=f"{home}/bin" if home else None)
    remedies = [] if find_spec("rpy2") else [_INSTALL_BRIDGE]
    if program is None:
        remedies.insert(0, _INSTALL_R)
    else:
        banner = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
        found = re.search(r"R version (\d+)\.(\d+)", banner)
        if found and (int(found[1]), int(found[2])) < OLDEST_R:
            remedies.insert(0, f"{program} is {found[0]}. {_INSTALL_R}")
    if remedies:
        raise InputError(f"code in R needs R and the package rpy2. {' '.join(remedies)}")


class Session:
    """The process of `simstudy.r.host`. R starts in ``folder``, and reads any `.Rprofile` there.

    Attributes
    ----------
    loaded : the keys of the files that it has loaded.
    """

    def __init__(self, folder: str) -> None:
        check_installation()
        self.loaded: set[str] = set()
        self._lock = threading.Lock()
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "simstudy.r.host", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                cwd=folder,
                env=os.environ | _ENVIRONMENT,
                pass_fds=[theirs.fileno()],
            )

    def is_open(self) -> bool:
        return not self._connection.closed

    def close(self) -> None:
        self._connection.close()
        self._process.wait()

    def call(self, function: str, *arguments: RValue, code: Collection[str] = ()) -> RValue:
        """Call a function of `bridge.R`. The files that it opens are inputs, unless ``code``."""
        request = RValue("list", [character([function]), RValue("list", list(arguments), {})], {})
        reply = self._exchange(request).by_name()
        for path, is_written in from_r(reply["files"]).items() if "files" in reply else ():
            if os.path.normpath(path) not in code:
                sys.audit("open", path, None, os.O_WRONLY if is_written else os.O_RDONLY)
        for text in reply["warnings"].content if "warnings" in reply else ():
            warnings.warn(text, RWarning, stacklevel=2)
        if "error" in reply:
            error = RError(reply["error"].content[0])
            error.add_note("\n  ".join(["R's calls, the latest last:", *reply["calls"].content]))
            raise error
        return reply["value"]

    def _exchange(self, request: RValue) -> RValue:
        with self._lock:
            try:
                self._connection.send(request)
                return self._connection.recv()
            except EOFError, ConnectionError:
                self.close()
            except BaseException:  # such as Ctrl-C, after which a reply would meet the wrong call
                self._process.kill()
                self.close()
                raise
        _report_crash(self._process.returncode)


def _report_crash(status: int) -> NoReturn:
    """A fitter ends as its R did, so that its supervisor treats this as any other crash."""
    if FAMILY_VARIABLE in os.environ:
        if status < 0 and -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        if status < 0:
            os.kill(os.getpid(), -status)
        os._exit(status)
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    raise RError(f"R has ended: {cause}")


_shared: dict[str, Session] = {}


def shared_session(folder: str) -> Session:
    """This process's one R for the designs in a folder."""
    if folder not in _shared or not _shared[folder].is_open():
        _shared[folder] = Session(folder)
    return _shared[folder]

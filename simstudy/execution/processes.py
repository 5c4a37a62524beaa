"""The worker processes of one machine: starting them, and replacing those that die.

Workers start as programs of their own, not through `multiprocessing`. A script therefore needs
no ``__main__`` guard, the credentials reach them through a pipe, and they end when that closes.
"""

import os
import pickle
import subprocess
import sys
import uuid
from typing import Any

from simstudy.execution import RunError

MAX_FAILED_STARTS = 5


class WorkerProcesses:
    """``keywords`` are those of `simstudy.execution.worker.work`.

    Each worker is named ``owner``, a slash, and something of its own.
    """

    def __init__(self, count: int, owner: str, keywords: dict[str, Any]) -> None:
        self._owner, self._keywords, self._failed_starts = owner, keywords, 0
        self._processes = [self._start() for _ in range(count)]

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "simstudy.execution.worker"],
            stdin=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C goes to the driver, which saves and then stops them
            bufsize=0,
        )
        name = f"{self._owner}/{uuid.uuid4().hex[:8]}"
        pickle.dump(self._keywords | {"name": name}, process.stdin)  # type: ignore[arg-type]
        return process

    def ended(self) -> list[int]:
        return [i for i, process in enumerate(self._processes) if process.poll() is not None]

    def replace(self, ended: list[int]) -> None:
        for i in ended:
            self._processes[i].communicate()
            self._failed_starts += self._processes[i].returncode > 0
            if self._failed_starts > MAX_FAILED_STARTS * len(self._processes):
                raise RunError("The workers keep failing. Their errors are above.")
            self._processes[i] = self._start()

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()
            process.stdin.close()  # type: ignore[union-attr]

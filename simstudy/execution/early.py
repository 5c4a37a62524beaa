"""Sending finished fits home while their task goes on, as a GPU's long tasks do.

They go from the fitter to its worker, and on to the driver as Dask events. The task's result holds
them too, so an event that is lost or late costs nothing.
"""

import pickle
from dataclasses import dataclass
from multiprocessing.connection import Connection

lazy from simstudy.store.rows import Rows

#: In a fitter, its connection to the worker.
connections: list[Connection] = []


@dataclass(frozen=True)
class Early:
    rows: Rows


def send_early(rows: Rows) -> None:
    for connection in connections:
        connection.send_bytes(pickle.dumps((None, Early(rows), {}), protocol=5))

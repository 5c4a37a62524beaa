"""One replication: generate, estimate, align. Workers, `replay` and calibration all use this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.contracts import Dataset, Estimation, Truth
from simstudy.design.checksum import data_checksum
from simstudy.design.program import Program
from simstudy.design.streams import ReplicationStreams, estimator_stream

_FIXED = {int, float, str, bool}


class ContractError(TypeError):
    """A generator or an estimator returned something that cannot be used."""


def prepare(program: Program, device: str) -> None:
    """Ready this process for its first fit."""
    for estimator in program.estimators:
        if hasattr(estimator, "prepare"):
            estimator.prepare(device)


def generate(program: Program, condition: int, replication: int) -> Dataset:
    call = program.conditions[condition]
    streams = ReplicationStreams(program.seed, call.stream, replication)
    dataset = program.generator(streams, **_own(call.keywords))
    if not isinstance(dataset, Dataset):
        raise ContractError(
            f"the generator returned a {type(dataset).__name__}. "
            'Return Dataset(data=..., truth={"name": value}).'
        )
    if type(dataset.truth) is dict:
        return dataset
    return replace(dataset, truth=_by_name(dataset.truth, "the truth", '{"mu": 0.5}'))


def checksum_of(dataset: Dataset) -> float:
    return data_checksum(dataset.data, dataset.truth)


def estimate(
    program: Program, dataset: Dataset, condition: int, replication: int, method: int
) -> tuple[Estimation, Truth]:
    """Fit a copy of the data, so that no method can alter what the next one sees."""
    rng = _rng(program, condition, replication, method)
    options = _own(program.methods[method].keywords)
    return _aligned(dataset, program.estimators[method](_copied(dataset.data), rng, **options))


def estimate_batch(
    program: Program, datasets: Mapping[int, Dataset], condition: int, method: int
) -> list[tuple[Estimation, Truth]]:
    """Fit several replications, given by number, in one call of the estimator's ``batch``."""
    results: Sequence[Any] = program.estimators[method].batch(  # type: ignore[attr-defined]
        [_copied(dataset.data) for dataset in datasets.values()],
        [_rng(program, condition, replication, method) for replication in datasets],
        **_own(program.methods[method].keywords),
    )
    return [_aligned(*pair) for pair in zip(datasets.values(), results, strict=True)]


def _rng(program: Program, condition: int, replication: int, method: int) -> np.random.Generator:
    streams = program.conditions[condition].stream, program.methods[method].stream
    return estimator_stream(program.seed, streams[0], replication, streams[1])


def _aligned(dataset: Dataset, result: Any) -> tuple[Estimation, Truth]:
    if type(result) is dict:
        result = Estimation(result)
    elif not isinstance(result, Estimation):
        example = '{"mu": Estimate(value, sd=se)}'
        result = Estimation(_by_name(result, "the estimator's result", example))
    if hasattr(type(dataset.data), "align_fit"):  # data that know what they cannot identify
        return dataset.data.align_fit(dataset, result)
    return dataset.align(result) if dataset.align else (result, dataset.truth)


def _by_name(values: Any, what: str, example: str) -> dict[str, Any]:
    """A mapping or a pandas Series as a dictionary."""
    if not hasattr(values, "items"):
        raise ContractError(
            f"{what} is of type {type(values).__name__}. Give values by name, as in {example}."
        )
    return dict(values.items())


def _copied(data: Any) -> Any:
    """A plain array needs none of the bookkeeping of `deepcopy`."""
    is_plain = type(data) is np.ndarray and not data.dtype.hasobject
    return data.copy(order="K") if is_plain else deepcopy(data)


def _own(value: Any) -> Any:
    """A copy of settings that the callee may change without affecting later fits."""
    kind = type(value)
    if kind is dict:
        return {key: item if type(item) in _FIXED else _own(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind(map(_own, value))
    return value.copy() if kind is np.ndarray else value

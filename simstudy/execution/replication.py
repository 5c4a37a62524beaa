"""One replication: generate, run any steps, estimate, align. Workers and `replay` both use this."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.contracts import Dataset, Estimation, InputError
from simstudy.design.checksum import data_checksum
from simstudy.design.objects import copied_settings
from simstudy.design.program import Call, Outcome, Step, StudyProgram
from simstudy.design.streams import ReplicationStreams, estimator_stream
from simstudy.execution.devices import jax_on_cpu
from simstudy.execution.staging import Staged


class ContractError(TypeError):
    """A generator or an estimator returned something that cannot be used."""


class UnsuitableMethod(InputError):
    """No fit of a method can be used. It ends the run, where other errors only fail a fit."""


def prepare(program: StudyProgram, device: str) -> None:
    """Ready this process for its first fit."""
    for function in program.functions:
        if hasattr(function, "prepare"):
            function.prepare(device)


def generate(program: StudyProgram, condition: int, replication: int) -> Dataset:
    call = program.conditions[condition]
    streams = ReplicationStreams(program.seed, call.stream, replication)
    with jax_on_cpu():
        dataset = program.generator(streams, **copied_settings(call.keywords))
    if not isinstance(dataset, Dataset):
        raise ContractError(
            f"the generator returned a {type(dataset).__name__}. "
            'Return Dataset(data=..., truth={"name": value}).'
        )
    if type(dataset.truth) is not dict:
        dataset = replace(dataset, truth=_by_name(dataset.truth, "the truth", '{"mu": 0.5}'))
    for method in program.methods:
        if method.steps:
            return Staged.of(dataset)
    return dataset


def checksum_of(dataset: Dataset) -> float:
    return data_checksum(dataset.data, dataset.truth)


def estimate(
    program: StudyProgram, dataset: Dataset, condition: int, replication: int, method: int
) -> Outcome:
    """Fit a copy of the data, so that no method can alter what the next one sees."""
    seen = _after_steps(program, dataset, condition, replication, method)
    rng = _rng(program, condition, replication, program.methods[method])
    options = copied_settings(program.methods[method].keywords)
    estimator = program.estimators[method]
    result = estimator(_data_for(estimator, seen, options), rng, **options)
    outcome = _aligned(dataset, result)
    return program.transform(outcome, replication, method) if program.transform else outcome


def estimate_batch(
    program: StudyProgram, datasets: Mapping[int, Dataset], condition: int, method: int, slots: int
) -> Iterator[tuple[int, Outcome]]:
    """Fit several replications, given by number, by the estimator's ``stream`` or ``batch``."""
    seen = [_after_steps(program, each, condition, r, method) for r, each in datasets.items()]
    call = program.methods[method]
    results = _together(
        program.estimators[method],
        slots,
        [_copied(dataset.data) for dataset in seen],
        [_rng(program, condition, replication, call) for replication in datasets],
        **copied_settings(call.keywords),
    )
    replications = list(datasets)
    for position, result in results:
        replication = replications[position]
        outcome = _aligned(datasets[replication], result)
        if program.transform:
            outcome = program.transform(outcome, replication, method)
        yield replication, outcome


def _together(
    estimator: Any, slots: int, data: Sequence[Any], rngs: Sequence[Any], /, **options: Any
) -> Iterator[tuple[int, Any]]:
    if hasattr(estimator, "stream"):
        return estimator.stream(data, rngs, slots, **options)
    return zip(range(len(data)), estimator.batch(data, rngs, **options), strict=True)


def _after_steps(
    program: StudyProgram, dataset: Dataset, condition: int, replication: int, method: int
) -> Dataset:
    """The data set as a method gets it."""
    if not isinstance(dataset, Staged):
        return dataset

    def run(step: Step, before: Dataset) -> Dataset:
        options = copied_settings(step.call.keywords)
        rng = _rng(program, condition, replication, step.call)
        made = step.function(_data_for(step.function, before, options), rng, **options)
        if made is None:
            raise ContractError("it returned nothing. Return the data for the methods.")
        made = made if isinstance(made, Dataset) else Dataset(made, {})
        return replace(made, truth=before.truth, align=before.align)

    return dataset.after(program.methods[method].steps, run)


def _data_for(function: Any, dataset: Dataset, options: Mapping[str, Any]) -> Any:
    return _copied(function.given(dataset, options) if hasattr(function, "given") else dataset.data)


def _rng(
    program: StudyProgram, condition: int, replication: int, call: Call
) -> np.random.Generator:
    stream = program.conditions[condition].stream
    return estimator_stream(program.seed, stream, replication, call.stream)


def _aligned(dataset: Dataset, result: Any) -> Outcome:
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

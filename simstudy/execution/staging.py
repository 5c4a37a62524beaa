"""Running each step once for a data set, however many methods come after it."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from simstudy.contracts import Dataset
from simstudy.design.program import Step
from simstudy.execution import compiling


class StepError(RuntimeError):
    """A step has raised, which fails every method that comes after it."""


@dataclass(frozen=True)
class _StepResult:
    dataset: Dataset | None
    error: BaseException | None
    warned: list[warnings.WarningMessage]
    seconds: float


@dataclass(frozen=True, slots=True)
class Staged(Dataset):
    """The generator's data set, its ``source``, with what the steps have made of it so far."""

    source: Any = None
    results: dict[str, _StepResult] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: Dataset) -> Staged:
        return cls(dataset.data, dataset.truth, dataset.align, dataset)

    def after(self, steps: Sequence[Step], run: Any) -> Dataset:
        """``run(step, dataset)`` makes a step's data set. Its warnings reach every method."""
        dataset = self.source
        for step in steps:
            if step.name not in self.results:
                self.results[step.name] = _observed(run, step, dataset)
            result = self.results[step.name]
            for warning in result.warned:
                warnings.warn(warning.message, stacklevel=2)
            if (error := result.error) is not None:
                raise StepError(
                    f"in the step {step.name}: {type(error).__name__}: {error}"
                ) from error
            dataset = result.dataset
        return dataset


def _observed(run: Any, step: Step, dataset: Dataset) -> _StepResult:
    made = error = None
    began, spans = time.perf_counter(), len(compiling.spans)
    with warnings.catch_warnings(record=True) as warned:
        try:
            made = run(step, dataset)
        except (Exception, SystemExit) as raised:
            error = raised
    seconds = time.perf_counter() - began - compiling.length_of(compiling.spans[spans:])
    return _StepResult(made, error, warned, max(seconds, 0.0))


def seconds_spared(steps: Sequence[Step], dataset: Dataset) -> float:
    """The time of the steps that have run already, which counts in each method's alike."""
    if not steps or not isinstance(dataset, Staged):
        return 0.0
    return sum(dataset.results[step.name].seconds for step in steps if step.name in dataset.results)

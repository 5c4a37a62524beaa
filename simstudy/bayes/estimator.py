"""The estimator `numpyro` and its options. JAX loads at the first fit."""

import inspect
from annotationlib import Format
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.bayes.options import NumPyroOptions
from simstudy.checking import suggest
from simstudy.contracts import Estimation, InputError
lazy from simstudy.bayes.posterior import forget_models
lazy from simstudy.bayes.sampling import fit_model
lazy from simstudy.mcmc.compilation import prepare


@dataclass(frozen=True)
class NumPyroEstimator:
    """Calls the model with the data's keywords, and with the options that are not the sampler's."""

    version: str
    kind = NumPyroOptions

    def validate(self, options: Mapping[str, Any], outline: Any) -> None:
        checked, keywords = _split(options)
        arguments = inspect.signature(checked.model, annotation_format=Format.STRING).parameters
        is_open = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
        for key in keywords:
            if key not in arguments and not is_open:
                remedy = suggest(key, [*NumPyroOptions.model_fields, *arguments])
                raise InputError(
                    f"neither the sampler nor the model has this option. {remedy}", key
                )

    def describe(self, options: Mapping[str, Any], outline: Any) -> dict[str, Any]:
        checked, keywords = _split(options)
        return dict(checked) | {"parameters": checked.parameters or "all"} | keywords

    def prepare(self, device: str) -> None:
        prepare(device)
        forget_models()

    def __call__(
        self, data: Any, rng: np.random.Generator, /, level: float = 0.95, **options: Any
    ) -> Estimation:
        return self.batch([data], [rng], level=level, **options)[0]

    def batch(
        self, datasets: Sequence[Any], rngs: Sequence[np.random.Generator], **options: Any
    ) -> list[Estimation]:
        checked, keywords = _split(options)
        return fit_model([_keywords_of(data, keywords) for data in datasets], rngs, checked)


def _split(options: Mapping[str, Any]) -> tuple[NumPyroOptions, dict[str, Any]]:
    """The sampler's options, and the model's."""
    own = {key: value for key, value in options.items() if key in NumPyroOptions.model_fields}
    return NumPyroOptions.read(own), {k: v for k, v in options.items() if k not in own}


def _keywords_of(data: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    if not hasattr(data, "items"):
        raise InputError(
            f"`numpyro` calls the model with the data as keywords, but the generator made a "
            f'{type(data).__name__}. Give a dictionary, as in Dataset({{"x": x, "y": y}}, truth).'
        )
    keywords = dict(data.items())
    if both := keywords.keys() & options.keys():
        raise InputError(f"`{min(both)}` is both in the data and an option. Remove one of the two.")
    return keywords | dict(options)


ESTIMATORS = {"numpyro": NumPyroEstimator(version="1")}

"""The options of the estimator `numpyro`, checked without loading JAX."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, field_validator

from simstudy.checking import Checked, Names, Whole
from simstudy.mcmc.diagnostics import MIN_ESS

_NAME_A_MODEL = 'Name a NumPyro model, as in model = "models.py:regression"'


class NumPyroOptions(Checked):
    """docs/numpyro.md describes each."""

    model: Any
    parameters: Annotated[Names, Field(min_length=1)] | None = None
    warmup: Annotated[Whole, Field(ge=100, multiple_of=50)] = 500
    target_accept: Annotated[float, Field(gt=0, lt=1)] = 0.8
    max_tree_depth: Annotated[Whole, Field(ge=1, le=15)] = 10
    dense_mass: Annotated[bool, Field(strict=True)] = False
    min_ess: Annotated[Whole, Field(ge=MIN_ESS)] = MIN_ESS
    max_draws: Annotated[Whole, Field(ge=50, le=1_000_000)] = 20_000
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95

    @field_validator("model")
    @classmethod
    def _is_function(cls, model: Any) -> Any:
        if not callable(model):
            raise ValueError(f"it is no function. {_NAME_A_MODEL}")
        return model

    @classmethod
    def explain(cls, key: str, mistake: Mapping[str, Any]) -> str:
        if mistake["type"] == "missing":
            return f"is not set. {_NAME_A_MODEL}."
        return super().explain(key, mistake)

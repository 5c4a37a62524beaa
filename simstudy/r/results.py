"""Reading what a generator or an estimator in R has returned."""

from dataclasses import dataclass, fields
from typing import Any

from simstudy.checking import suggest
from simstudy.contracts import Dataset, Estimate, Estimation
from simstudy.execution.replication import ContractError
from simstudy.r.from_r import from_r, labelled, scalars
from simstudy.r.values import NULL, RValue

#: The fields of an `Estimate`, also under the names that R's tests and broom's tables give them.
_FIELDS = {field.name: field.name for field in fields(Estimate)} | {
    "estimate": "value",
    "se": "sd",
    "std.error": "sd",
    "conf.low": "lower",
    "conf.high": "upper",
    "p.value": "p_value",
}
_NAME_COLUMNS = ("parameter", "term")


@dataclass(frozen=True, slots=True)
class RDataset(Dataset):
    """Data that R made. Functions in R get the ``original``, with all its attributes."""

    original: RValue = NULL


def dataset_from(result: RValue) -> RDataset:
    parts = result.by_name() if result.kind == "list" else {}
    if parts.keys() != {"data", "truth"}:
        raise ContractError("a generator in R must return list(data = ..., truth = list(mu = 0)).")
    truth = {name: _plain(value) for name, value in _named(parts["truth"], "the truth").items()}
    return RDataset(from_r(parts["data"]), truth, original=parts["data"])


def estimation_from(result: RValue) -> Estimation:
    """``converged`` may stand beside the estimates. The other fields need them as ``estimates``."""
    if _is_table(result):
        return Estimation(_rows(result))
    _refuse_unread(result, "the estimator's result")
    parts = _named(result, "the estimator's result")
    converged = _is_converged(_plain(parts.pop("converged", True)))
    if "estimates" not in parts:
        return Estimation(_estimates(parts), converged)
    given = parts.pop("estimates")
    estimates = _rows(given) if _is_table(given) else _estimates(_named(given, "`estimates`"))
    others: dict[str, Any] = {}
    for name, value in parts.items():
        if name in ("diagnostics", "draws"):
            others[name] = {k: _plain(v) for k, v in _named(value, f"`{name}`").items()}
        elif name in ("scale", "detail"):
            others[name] = _plain(value)
        else:
            known = [field.name for field in fields(Estimation)]
            raise ContractError(f"`{name}` cannot stand beside `estimates`. {suggest(name, known)}")
    return Estimation(estimates, converged, **others)


def _refuse_unread(value: RValue, what: str) -> None:
    """A model, a test or a caught error, from which the estimates have not been taken."""
    classes = value.texts("class")
    if "try-error" in classes:
        raise ContractError(f"{what} is a caught error: {value.content[0].strip()}")
    if value.kind in ("list", "serialized") and {*classes} - {"list", "data.frame"}:
        raise ContractError(
            f"{what} is an object of class {classes[0]}. Take the estimates out of it, as in "
            "list(beta = list(value = coef(fit), sd = sqrt(diag(vcov(fit)))))."
        )


def _is_converged(given: Any) -> bool:
    """A whole number is refused, since `optim` and its like mean success by 0. NA is no yes."""
    if not isinstance(given, bool | float) or (given == given and given not in (0, 1)):
        raise ContractError(f"`converged` is {given!r}. Give TRUE or FALSE.")
    return given == 1


def _plain(value: Any) -> Any:
    return labelled(value) if isinstance(value, RValue) else value


def _is_table(value: RValue) -> bool:
    return "data.frame" in value.texts("class")


def _named(value: RValue, what: str) -> dict[str, Any]:
    """The elements of a named list or vector."""
    if value.kind == "NULL":
        return {}
    names = value.texts("names")
    elements = value.content if value.kind in ("list", "serialized") else scalars(value)
    if len(names) != len(elements) or not all(names):
        raise ContractError(
            f"{what} needs a name for each of its elements, as in c(mu = 0.3) or "
            "list(mu = list(value = 0.3, sd = 0.1))."
        )
    _refuse_repeats(names, what)
    return dict(zip(names, elements, strict=True))


def _refuse_repeats(names: list[str], what: str) -> None:
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ContractError(f"{what} has `{repeated}` twice. Give each once.")


def _estimates(parts: dict[str, Any]) -> dict[str, Any]:
    return {name: _estimate(name, value) for name, value in parts.items()}


def _estimate(name: str, value: Any) -> Any:
    """A list has an `Estimate`'s fields, and so has a vector that names its value or p-value."""
    if not isinstance(value, RValue):
        return value
    if value.kind == "NULL":
        raise ContractError(f"{name} is NULL. Give its estimate, or leave it out.")
    _refuse_unread(value, name)
    if value.kind != "list" and not len(value.content):
        raise ContractError(f"{name} is empty. Give its estimate, or leave it out.")
    meanings = {_FIELDS.get(field) for field in value.texts("names")}
    if value.kind != "list" and (None in meanings or not meanings & {"value", "p_value"}):
        return labelled(value)
    given = {}
    for field, part in _named(value, name).items():
        if field not in _FIELDS:
            raise ContractError(f"{name} has the unknown `{field}`. {suggest(field, _FIELDS)}")
        if (plain := _plain(part)) is None:
            raise ContractError(f"the `{field}` of {name} is NULL. Give it, or leave it out.")
        given[_FIELDS[field]] = plain
    return Estimate(**given)


def _rows(table: RValue) -> dict[str, Estimate]:
    """A data frame with a row for each estimate. Columns that are no field are passed over."""
    columns = table.by_name()
    naming = [scalars(columns[name]) for name in _NAME_COLUMNS if name in columns]
    names = naming[0] if naming else table.texts("row.names")
    known = {_FIELDS[name]: scalars(column) for name, column in columns.items() if name in _FIELDS}
    if not names or not known.keys() & {"value", "p_value"}:
        raise ContractError(
            f"the estimator's data frame has the columns {list(columns)}. It needs `parameter` and "
            "`value`, and may have `sd`, `lower`, `upper`, `p_value` and `group`."
        )
    _refuse_repeats(names, "the estimator's data frame")
    rows = (dict(zip(known, row, strict=True)) for row in zip(*known.values(), strict=True))
    return {name: Estimate(**row) for name, row in zip(names, rows, strict=True)}

"""A stored study's conditions, numbered so that no factor's name can clash with a column's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.columns import check_choice, encode
from simstudy.analysis.moments import Array
from simstudy.analysis.summaries import beside
from simstudy.contracts import NUMBERS, InputError, StoredStudy, Variant

#: An option that is named like one of these, or like a factor, gets an underscore in its column.
_TAKEN = (
    *NUMBERS, "condition", "method", "group", "parameter", "replication", "status", "scale",
    "measure", "value", "mcse", "n", "note", "reference", "error", "seconds",
)  # fmt: skip


@dataclass(frozen=True)
class ConditionGrid:
    """The factors' levels, and in ``codes`` each condition's position in every factor.

    ``variants`` says what the methods that ``vary`` made stand for. Each of their options has a
    column, as a factor has.
    """

    factors: Mapping[str, Sequence[Any]]
    methods: Sequence[str]
    codes: pd.DataFrame
    variants: Mapping[str, Variant] = field(default_factory=dict)

    @classmethod
    def of(cls, study: StoredStudy, table: pd.DataFrame) -> ConditionGrid:
        """The conditions that occur in a table, in the design's order."""
        factors, methods = study.factors, study.methods
        variants = study.manifest.get("variants", {})
        if not factors:
            return cls(factors, methods, pd.DataFrame(index=range(1)), variants)
        codes = pd.DataFrame({name: _positions(table[name], factors[name]) for name in factors})
        distinct = codes.drop_duplicates().sort_values(list(factors), ignore_index=True)
        return cls(factors, methods, distinct, variants)

    def __len__(self) -> int:
        return len(self.codes)

    def where(self, selection: Mapping[str, Any]) -> ConditionGrid:
        """Keep one level, or a list of levels, of some factors, options or ``method``."""
        codes, methods = self.codes, list(self.methods)
        for name, wanted in selection.items():
            check_choice("where", name, [*self.factors, *self.options, "method"])
            chosen = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
            if name == "method":
                named = [method for each in chosen for method in self.methods_named(name, each)]
                methods = [method for method in dict.fromkeys(named) if method in methods]
                continue
            levels = list(self.factors[name]) if name in self.factors else self.levels_of(name)
            for level in chosen:
                check_choice(name, level, levels)
            if name in self.factors:
                codes = codes[codes[name].isin([levels.index(level) for level in chosen])]
            else:
                methods = [method for method in methods if self.options[name].get(method) in chosen]
        if not len(codes) or not methods:
            raise InputError(f"The study has no condition with {dict(selection)}. Select others.")
        return replace(self, methods=methods, codes=codes.reset_index(drop=True))

    def family(self, method: str) -> str:
        """The design's name for a method, which all of its variants share."""
        return self.variants[method]["method"] if method in self.variants else method

    def methods_named(self, key: str, name: str) -> list[str]:
        """The method of that name, or all of its variants. An error is about ``key``."""
        check_choice(
            key, name, list(dict.fromkeys([*map(self.family, self.methods), *self.methods]))
        )
        return [method for method in self.methods if name in (method, self.family(method))]

    @cached_property
    def options(self) -> dict[str, dict[str, Any]]:
        """By the column of each varied option, its value in the methods that vary it."""
        options: dict[str, dict[str, Any]] = {}
        for method, variant in self.variants.items():
            for column, label in variant["options"].items():
                while column in _TAKEN or column in self.factors:
                    column += "_"
                options.setdefault(column, {})[method] = label
        return options

    def levels_of(self, option: str) -> list[Any]:
        return list(dict.fromkeys(self.options[option].values()))

    def column_named(self, name: str) -> str:
        """The column of what a design calls ``name``, which may have gained an underscore."""
        columns = [*self.factors, *self.options]
        return f"{name}_" if name not in columns and f"{name}_" in columns else name

    def with_options(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add each varied option's column after ``method``. Other methods have it blank."""
        if not self.options:
            return table
        table, (codes, methods) = table.copy(deep=False), encode(table["method"])
        for column, values in reversed(self.options.items()):
            labels = pd.Series([values.get(method) for method in methods]).to_numpy()
            table = table.rename(columns={column: f"{column}_"})
            table.insert(table.columns.get_loc("method") + 1, column, labels[codes])
        return table

    @property
    def varying(self) -> dict[str, Array]:
        """The factors that have several levels here, with those levels' positions."""
        used = {name: np.unique(self.codes[name]) for name in self.factors}
        return {name: levels for name, levels in used.items() if len(levels) > 1}

    def numbered(self, table: pd.DataFrame) -> pd.DataFrame:
        """Replace the factor columns by ``condition``, dropping rows that are not in the grid."""
        condition = np.zeros(len(table), np.int32)
        if self.factors:
            rows = [_positions(table[name], levels) for name, levels in self.factors.items()]
            sizes = [range(len(levels)) for levels in self.factors.values()]
            known = pd.MultiIndex(sizes, self.codes.to_numpy().T)
            condition = known.get_indexer(pd.MultiIndex(sizes, rows)).astype(np.int32)
        method = pd.Categorical.from_codes(_positions(table["method"], self.methods), self.methods)
        table = table.drop(columns=list(self.factors)).assign(condition=condition, method=method)
        inside = (condition >= 0) & (method.codes >= 0)
        return table if inside.all() else table[inside]

    def levels(self, conditions: Any) -> pd.DataFrame:
        """The factor columns for some conditions."""
        codes = self.codes.iloc[np.asarray(conditions, int)]
        columns = {name: pd.Index(self.factors[name]).take(codes[name]) for name in self.factors}
        return pd.DataFrame(columns, index=range(len(codes)))

    def named(self, table: pd.DataFrame) -> pd.DataFrame:
        """The inverse of `numbered`."""
        numbers = table.drop(columns="condition").reset_index(drop=True)
        text = numbers.select_dtypes("category").columns
        numbers = self.with_options(numbers.astype(dict.fromkeys(text, "str")))
        return beside(self.levels(table["condition"]), numbers)

    def level_of(self, factor: str, conditions: Any) -> Array:
        """The position of each condition's level."""
        return self.codes[factor].to_numpy()[np.asarray(conditions, int)]

    def describe(
        self,
        condition: int,
        factors: Sequence[str] | None = None,
        label: Callable[[Any], str] = str,
    ) -> str:
        """Such as "persons = 500, correlation = low"."""
        names = self.varying if factors is None else factors
        codes = self.codes.iloc[condition]
        return ", ".join(
            f"{label(name)} = {label(self.factors[name][codes[name]])}" for name in names
        )


def _positions(column: pd.Series, levels: Sequence[Any]) -> Array:
    codes, values = encode(column)
    return pd.Index(levels).get_indexer(values).astype(np.int32)[codes]

"""A stored study's conditions, numbered so that no factor's name can clash with a column's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.columns import check_choice, encode
from simstudy.analysis.moments import Array
from simstudy.analysis.summaries import beside
from simstudy.contracts import InputError


@dataclass(frozen=True)
class ConditionGrid:
    """The factors' levels, and in ``codes`` each condition's position in every factor."""

    factors: Mapping[str, Sequence[Any]]
    methods: Sequence[str]
    codes: pd.DataFrame

    @classmethod
    def of(
        cls, factors: Mapping[str, Sequence[Any]], methods: Sequence[str], table: pd.DataFrame
    ) -> ConditionGrid:
        """The conditions that occur in a table, in the design's order."""
        if not factors:
            return cls(factors, methods, pd.DataFrame(index=range(1)))
        codes = pd.DataFrame({name: _positions(table[name], factors[name]) for name in factors})
        distinct = codes.drop_duplicates().sort_values(list(factors), ignore_index=True)
        return cls(factors, methods, distinct)

    def __len__(self) -> int:
        return len(self.codes)

    def where(self, selection: Mapping[str, Any]) -> ConditionGrid:
        """Keep one level, or a list of levels, of some factors or of ``method``."""
        codes, methods = self.codes, self.methods
        for name, wanted in selection.items():
            check_choice("where", name, [*self.factors, "method"])
            levels = list(self.factors.get(name, self.methods))
            chosen = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
            for level in chosen:
                check_choice(name, level, levels)
            if name == "method":
                methods = chosen
            else:
                codes = codes[codes[name].isin([levels.index(level) for level in chosen])]
        if not len(codes) or not methods:
            raise InputError(f"The study has no condition with {dict(selection)}. Select others.")
        return ConditionGrid(self.factors, methods, codes.reset_index(drop=True))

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
        return beside(self.levels(table["condition"]), numbers.astype(dict.fromkeys(text, "str")))

    def level_of(self, factor: str, conditions: Any) -> Array:
        """The position of each condition's level."""
        return self.codes[factor].to_numpy()[np.asarray(conditions, int)]

    def describe(self, condition: int, factors: Sequence[str] | None = None) -> str:
        """Such as "persons = 500, correlation = low"."""
        names = self.varying if factors is None else factors
        codes = self.codes.iloc[condition]
        return ", ".join(f"{name} = {self.factors[name][codes[name]]}" for name in names)


def _positions(column: pd.Series, levels: Sequence[Any]) -> Array:
    codes, values = encode(column)
    return pd.Index(levels).get_indexer(values).astype(np.int32)[codes]

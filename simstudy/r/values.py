"""An R object as it travels between Python and the process that hosts R."""

from typing import Any, Literal, NamedTuple

type Kind = Literal["NULL", "logical", "integer", "double", "character", "list", "serialized"]


class RValue(NamedTuple):
    """Nothing of the object is lost, so R gets back what it gave.

    Attributes
    ----------
    kind : R's ``typeof``, or "serialized" for any other, such as a function or an environment.
    content : the bytes of the numbers or of R's serialization, a list of texts with None for NA,
        or a list of `RValue`.
    attributes : by name, such as ``dim``, ``names`` and ``class``.
    """

    kind: Kind
    content: Any
    attributes: dict[str, RValue]

    def __deepcopy__(self, memo: dict[int, Any]) -> RValue:
        """Nothing changes one, and R makes its own copy."""
        return self

    def texts(self, attribute: str) -> list[str]:
        """Those of an attribute such as ``names``, which may be absent."""
        found = self.attributes.get(attribute)
        return found.content if found is not None and found.kind == "character" else []

    def by_name(self) -> dict[str, RValue]:
        """The elements of a named list."""
        return dict(zip(self.texts("names"), self.content, strict=False))


NULL = RValue("NULL", None, {})


def character(texts: list[Any]) -> RValue:
    return RValue("character", texts, {})


def named_list(elements: dict[str, RValue]) -> RValue:
    return RValue("list", list(elements.values()), {"names": character(list(elements))})

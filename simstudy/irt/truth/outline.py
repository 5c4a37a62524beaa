"""What a method may learn about the data before it runs, so that it can refuse them."""

from dataclasses import dataclass, field, fields
from typing import Any

from simstudy.contracts import InputError
from simstudy.irt.catalogue import DEFAULT_FAMILY, DEFAULT_MODEL, related_models
from simstudy.irt.items.family import Family
from simstudy.irt.structure import Structure


@dataclass(frozen=True)
class Outline(Structure):
    """A test's structure, with the reasons why its data set would not suit a method.

    Attributes
    ----------
    needs_model : why the default model does not apply, or None if it may.
    lacks_traits : why persons' scores have no truth, or None if they have.
    lacks_test : why the truth does not give the whole test, or None if it does.
    example : the first data set's `Responses`, if a researcher's generator made them.
    """

    needs_model: str | None = None
    lacks_traits: str | None = None
    lacks_test: str | None = None
    example: Any = field(default=None, compare=False)

    @classmethod
    def of(
        cls, structure: Structure, needs_model: str | None, lacks_traits: str | None = None
    ) -> Outline:
        parts = {each.name: getattr(structure, each.name) for each in fields(Structure)}
        return cls(**parts, needs_model=needs_model, lacks_traits=lacks_traits)

    def check_method(self, *, model_named: bool, recovery: bool) -> None:
        """Refuse a method that would fit the wrong model unasked, or score persons in vain."""
        if self.needs_model and not model_named:
            raise InputError(
                f"Say which model to fit to these answers. {self.needs_model}", "model"
            )
        if self.lacks_traits and recovery:
            raise InputError(
                f'The outcome "persons" compares scores with the true traits. {self.lacks_traits}',
                "outcomes",
            )


def why_not_default(family: Family) -> str | None:
    """Why a method must name its model to fit answers of this family, or None if it need not."""
    if family.has_items_of(DEFAULT_FAMILY):
        return None
    origin = f"They come from the {family.specific.name} model, and the default is another."
    for name, _ in related_models(family):
        return f'{origin} Write, for example, model = "{name}".'
    return (
        f'{origin} Give the method the generator\'s `model`, or model = "{DEFAULT_MODEL}" if you '
        "mean to fit that."
    )

"""Item response models: the built-in subject of studies.

These names are for researchers who add a response function or simulate answers themselves.
"""

from simstudy.irt.data import MISSING, Responses, Structure
from simstudy.irt.distributions import Distribution, Pooled
from simstudy.irt.generation.simulation import simulate
from simstudy.irt.items.family import Family, Parameter

__all__ = [
    "MISSING",
    "Distribution",
    "Family",
    "Parameter",
    "Pooled",
    "Responses",
    "Structure",
    "simulate",
]

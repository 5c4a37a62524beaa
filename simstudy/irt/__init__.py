"""Item response models: the built-in subject of studies.

These names are for researchers who add a response function or simulate answers themselves.
"""

from simstudy.irt.models.data import MISSING, Responses, Structure
from simstudy.irt.models.distributions import Distribution, Pooled
from simstudy.irt.models.family import Family, Parameter
from simstudy.irt.simulation import simulate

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

"""The GGUM whose thresholds all of a trait's items share (Roberts, Donoghue and Laughlin, 2000)."""

from dataclasses import replace

from simstudy.irt.distributions import Distribution
from simstudy.irt.items.ggum import GGUM, threshold_mean

_slope, _location, _threshold = GGUM.parameters
SHARED_THRESHOLD = replace(
    _threshold,
    prior=lambda *step: Distribution("normal", (threshold_mean(*step), 1.3)),
    shared=True,
)
RATING_SCALE_GGUM = replace(
    GGUM, name="rating-scale-ggum", parameters=(_slope, _location, SHARED_THRESHOLD)
)

"""The ridge that two subtests leave in the posterior, and the jump from one end to the other.

An item's angle divides its slope between the general and the specific ability. Where each
subtest's items have much the same angle, φ₁ and φ₂, the answers fix only the subtests' correlation,
cos φ₁·cos φ₂. The posterior then lies along a curved ridge. At either end one subtest stands for
the general ability, and its items' angles are several times freer than elsewhere, so each end is a
mode.

The coordinates here straighten the ridge and give it an even width. They only shape the moves.
``probits`` are those of the items' angles, (..., items), and ``members`` is (2, items).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray
from scipy.special import erfc

from simstudy.irt.unconstraining import Array

# These describe the posteriors of simulated tests with 600 to 4,000 persons.
CURVATURE = 0.17  # the mean probit falls by this times the squared difference between the subtests
COSINE_ERROR = 3.0  # the relative SD of the cosine of an item's angle, times √persons
WIDEST = 0.45  # the SD of an item's probit where its cosine says nothing
# A jump must be slow enough for the other parameters to keep up.
LENGTH_PER_DISTANCE, MOST_STEPS = 12.0, 200
LOG_STRETCH = 0.35  # the ends are not exact mirror images, so a jump's target varies by this much


def straightened(members: NDArray, persons: float, probits: NDArray) -> NDArray:
    means = probits @ members.T / members.sum(1)
    deviations = (probits - means @ members) / (_widths(means, persons) @ members)
    return (means + _bend(means)) @ members + deviations


def restored(members: Array, persons: float, straight: Array) -> tuple[Array, Array]:
    """The inverse of `straightened`, and its log Jacobian shared out among the items."""
    sizes = members.sum(1)
    shifted = members @ straight / sizes
    means = shifted - _bend(shifted)
    widths = _widths(means, persons)
    probits = means @ members + (straight - shifted @ members) * (widths @ members)
    return probits, ((1 - 1 / sizes) * jnp.log(widths)) @ members


def _bend(means: Array) -> Array:
    return CURVATURE * (means[..., :1] - means[..., 1:]) ** 2


def _widths(means: Array, persons: float) -> Array:
    """The rough posterior SD of an item's probit about its subtest's mean: (..., 2)."""
    xp = means.__array_namespace__()
    angle = np.pi / 4 * (erfc if xp is np else lax.erfc)(-means / np.sqrt(2))
    log_cosine_slope = xp.tan(angle) * np.sqrt(np.pi / 8) * xp.exp(-(means**2) / 2)
    return (persons * (log_cosine_slope / COSINE_ERROR) ** 2 + WIDEST**-2) ** -0.5


class Jump(NamedTuple):
    """A proposal of about the opposite point on the ridge, by chain. All zeros is no jump.

    The difference t between the subtests' mean probits goes to t′ = −t·exp(u), with u symmetric
    about 0. From there, −u leads back.
    """

    shift: Array  # (coordinates,), which adds t′ − t to the difference
    held: Array  # (coordinates,): the unit vector of whitened moves that would change it further
    log_jacobian: Array  # of t′, which is u

    @classmethod
    def draw(cls, members: NDArray, x: NDArray, factor: NDArray, uniform: NDArray) -> Jump:
        """From coordinates ``x``, whose whitened moves are multiplied by ``factor``."""
        contrast = np.zeros(x.shape[-1], np.float32)
        contrast[: members.shape[1]] = members[0] / members[0].sum() - members[1] / members[1].sum()
        log_stretch = LOG_STRETCH * (2 * uniform - 1)
        change = -(x @ contrast) * (1 + np.exp(log_stretch))
        held = contrast @ factor
        held /= np.linalg.norm(held, axis=-1, keepdims=True)
        return cls(change[:, None] * np.sign(contrast) / 2, held, log_stretch)

    def leapfrog_steps(self, step_size: NDArray) -> NDArray:
        """They depend on |t′ − t| alone, which is the same on the way back."""
        length = LENGTH_PER_DISTANCE * np.ptp(self.shift, axis=-1)
        return np.clip(length / step_size, 1, MOST_STEPS).astype(np.int32)

import numpy as np
import pytest
from scipy import special, stats

from simstudy.irt.assessment import bridge
from simstudy.irt.assessment.bridge import Bridge, BridgeProposal

SHAPE = 3.0


def bridged(rng, size, persistence):
    """Log-gamma variables that follow a chain, and mix. Their constant is Γ(shape)^size."""
    normal = rng.normal(size=(4, 250, size))
    for step in range(1, 250):
        normal[:, step] *= np.sqrt(1 - persistence**2)
        normal[:, step] += persistence * normal[:, step - 1]
    mixing = np.eye(size) + np.tri(size, k=-1) / size  # its determinant is 1
    draws = np.log(special.gammaincinv(SHAPE, special.ndtr(normal))) @ mixing

    def log_density(points):
        x = points @ np.linalg.inv(mixing)
        return (SHAPE * x - np.exp(x)).sum(-1) - size * special.gammaln(SHAPE)

    built = Bridge(draws, np.arange(250), np.split(np.arange(size), size // 2), 250, rng)
    return built.estimate(log_density(draws), log_density(built.points))


@pytest.mark.parametrize(("size", "persistence"), [(4, 0.0), (4, 0.9), (40, 0.5)])
def test_the_estimate_is_unbiased_and_its_error_is_its_spread(size, persistence):
    rng, seeds = np.random.default_rng(0), 40
    values, errors = np.transpose([bridged(rng, size, persistence) for _ in range(seeds)])
    assert abs(values.mean()) < 4 * stats.sem(values)
    ratio = values.std(ddof=1) / np.sqrt(np.mean(errors**2))
    assert abs(np.log(ratio)) < 4 / np.sqrt(2 * (seeds - 1))


def test_a_proposal_with_fewer_axes_than_coordinates_is_a_density(monkeypatch):
    monkeypatch.setattr(bridge, "MAX_AXES", 1)
    rng = np.random.default_rng(0)
    draws = rng.gamma(4, size=(900, 1)) + rng.normal(size=(900, 2))
    proposal = BridgeProposal.fitted(draws, [np.array([0]), np.array([1])])
    axis = np.linspace(-10, 25, 700)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    mass = np.exp(proposal.log_density(grid)) * (axis[1] - axis[0]) ** 2
    assert mass.sum() == pytest.approx(1, abs=0.01)
    points = proposal.draw(rng, 10_000)
    assert (np.abs(points.mean(0) - mass @ grid) < 4 * stats.sem(points)).all()


def test_without_overlap_the_error_spans_the_gap():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(4, 100, 2))
    built = Bridge(draws, np.arange(100), [np.arange(2)], 100, rng)
    at_draws, at_points = (-(x**2).sum(-1) / 2 for x in (draws, built.points))
    assert built.estimate(at_draws, at_points - 30).mcse > 10

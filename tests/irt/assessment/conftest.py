"""Hand-made tests and fits, and a plain GGUM to check the real one against."""

import numpy as np
import pytest

from simstudy.irt.assessment.curves import Calibration
from simstudy.irt.assessment.scoring import posterior_means
from simstudy.irt.estimators.diagnostics import diagnose
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.results import Draws, Fitted
from simstudy.irt.models.build import build_model
from simstudy.irt.models.data import Structure
from simstudy.irt.models.generator import draw_answers, draw_persons
from simstudy.irt.models.ggum import GGUM


class Kit:
    @staticmethod
    def calibration(traits=1, items=6, rho=0.0, sd=1.0, categories=(4,), slope=1.3):
        count = traits * items
        names = [f"i{item}" for item in range(count)]
        structure = Structure.between_items(
            {f"t{t}": names[t * items : (t + 1) * items] for t in range(traits)},
            dict(zip(names, np.resize(categories, count).tolist(), strict=True)),
        )
        rows = [np.full(count, slope), np.tile(np.linspace(-1.5, 1.8, items), traits)]
        rows += [np.full(count, tau) for tau in (-1.6, -1.0, -0.4)[: max(categories) - 1]]
        correlation = rho + (1 - rho) * np.eye(traits)
        scale = np.broadcast_to(sd, traits)
        return Calibration(GGUM, structure, np.array(rows), correlation * np.outer(scale, scale))

    @staticmethod
    def answers(calibration, persons, seed=0):
        rng = np.random.default_rng(seed)
        theta = draw_persons(rng, persons, calibration.covariance, "normal")
        return draw_answers(rng, GGUM, calibration.structure, calibration.items, theta), theta

    @staticmethod
    def fitted(calibration, answers, items=None, covariance=None):
        """A fit with these draws; by default, draws that barely leave the calibration."""
        rng = np.random.default_rng(1)
        if items is None:
            items = calibration.items + 1e-4 * rng.normal(size=(4, 100, *calibration.items.shape))
        if covariance is None:
            shape = (*items.shape[:2], *calibration.covariance.shape)
            covariance = np.broadcast_to(calibration.covariance, shape)
        model, draws = build_model(calibration.structure), Draws(items, covariance)
        scores = posterior_means(calibration, answers)
        return Fitted.from_draws(
            model, draws, diagnose(draws.columns(model)), scores, GibbsOptions()
        )

    @staticmethod
    def curves(calibration, item, theta):
        """Equation 1 of Roberts, Donoghue and Laughlin, term by term: (categories, ...)."""
        count = calibration.structure.categories[item]
        alpha, delta, *tau = calibration.items[:, item]
        weights = [
            sum(
                np.exp(alpha * (w * (theta - delta) - sum(tau[:z]))) for w in (z, 2 * count - 1 - z)
            )
            for z in range(count)
        ]
        return np.array(weights) / sum(weights)

    @classmethod
    def quadrature(cls, calibration, answers, size=61):
        """Points (points, traits), and each person's prior times likelihood at them."""
        traits = len(calibration.covariance)
        axis = np.linspace(-6, 6, size)
        z = np.stack(np.meshgrid(*[axis] * traits), -1).reshape(-1, traits)
        theta = z @ np.linalg.cholesky(calibration.covariance).T
        prior = np.exp(-(z**2).sum(1) / 2)
        joint = np.tile(prior / prior.sum(), (len(answers), 1))
        for item, trait in enumerate(calibration.structure.home):
            given = answers[:, item] >= 0
            joint[given] *= cls.curves(calibration, item, theta[:, trait])[answers[given, item]]
        return theta, joint


@pytest.fixture(scope="session")
def kit():
    return Kit

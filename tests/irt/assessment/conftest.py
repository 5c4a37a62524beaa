"""Hand-made tests and fits, and a plain GGUM to check the real one against."""

import numpy as np
import pytest
from scipy.special import ndtr

from simstudy.irt.assessment import criteria, likelihood
from simstudy.irt.assessment.scoring import posterior_means
from simstudy.irt.build import build_model
from simstudy.irt.data import Structure
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.results import Draws, Fitted
from simstudy.irt.generation.generator import draw_answers, draw_persons
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.items.ogive import ADDITIVE, OGIVE
from simstudy.irt.parameters import Parameters
from simstudy.mcmc.diagnostics import diagnose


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
        return Parameters(GGUM, structure, np.array(rows), correlation * np.outer(scale, scale))

    @classmethod
    def ogive(cls, form, traits=2, items=5, link=0.0):
        """``link`` is the correlation, the loadings, or the general–specific correlations."""
        structure = cls.calibration(traits, items, categories=(2,)).structure
        low, high = np.array([[0.4, -1, 0.3], [1.2, 1, 1.1]])[..., None]
        values = np.random.default_rng(0).uniform(low, high, (3, traits * items))
        if form in ("single", "correlated"):
            return Parameters(OGIVE, structure, values[:2], link + (1 - link) * np.eye(traits))
        root = np.diag([np.sqrt(1 - link**2) if form == "additive" else 1.0] * traits + [1])
        root[:-1, -1] = link
        family = ADDITIVE if form == "additive" else OGIVE
        return Parameters(family, structure, values[: len(family.parameters)], root @ root.T)

    @classmethod
    def answers(cls, calibration, persons, seed=0):
        rng = np.random.default_rng(seed)
        theta = draw_persons(rng, persons, calibration.covariance, "normal")
        if calibration.family is not GGUM:
            right = [cls.chances(calibration, i, theta)[1] for i in range(len(calibration.items.T))]
            return (rng.random((persons, len(right))) < np.transpose(right)).astype(np.int8), theta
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
        names = {GGUM: "cmggum", OGIVE: "ogive-multi-unidimensional", ADDITIVE: "ogive-additive"}
        model = build_model(calibration.structure, names[calibration.family])
        draws = Draws(items, covariance)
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
    def chances(cls, calibration, item, theta):
        """Of each category, at abilities (points, abilities)."""
        own = theta[:, calibration.structure.home[item]]
        if calibration.family is GGUM:
            return cls.curves(calibration, item, own)
        alpha, gamma, *alpha0 = calibration.items[:, item]
        return ndtr(np.outer([-1, 1], alpha * own + sum(alpha0) * theta[:, -1] - gamma))

    @classmethod
    def likelihood(cls, calibration, answers, theta):
        """(persons, points)."""
        product = np.ones((len(answers), len(theta)))
        for item, own in enumerate(answers.T):
            product[own >= 0] *= cls.chances(calibration, item, theta)[own[own >= 0]]
        return product

    @classmethod
    def quadrature(cls, calibration, answers, size=61):
        """Points (points, traits), and each person's prior times likelihood at them."""
        traits = len(calibration.covariance)
        axis = np.linspace(-6, 6, size)
        z = np.stack(np.meshgrid(*[axis] * traits), -1).reshape(-1, traits)
        theta = z @ np.linalg.cholesky(calibration.covariance).T
        prior = np.exp(-(z**2).sum(1) / 2)
        return theta, prior / prior.sum() * cls.likelihood(calibration, answers, theta)


@pytest.fixture(scope="session")
def kit():
    return Kit


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def sampling(monkeypatch):
    """Call it to integrate by importance sampling, however few the traits."""

    def sampling():
        for module in (criteria, likelihood):
            monkeypatch.setattr(module, "fits_grid", lambda _: False)

    return sampling

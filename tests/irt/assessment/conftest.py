"""Hand-made tests and fits, and a plain GGUM to check the real one against."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr

from simstudy.irt import Responses
from simstudy.irt.assessment.scoring import posterior_means
from simstudy.irt.build import build_model
from simstudy.irt.data import Structure
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.generation.answers import draw_answers
from simstudy.irt.generation.shapes import draw_persons
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.items.ogive import ADDITIVE, OGIVE
from simstudy.irt.naming import columns_of
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import CHOLESKY
from simstudy.irt.quadrature import choice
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
    def answers(cls, parameters, persons, seed=0):
        rng = np.random.default_rng(seed)
        theta = draw_persons(rng, persons, parameters.covariance)
        if parameters.family is not GGUM:
            right = [cls.chances(parameters, i, theta)[1] for i in range(len(parameters.items.T))]
            return (rng.random((persons, len(right))) < np.transpose(right)).astype(np.int8), theta
        return draw_answers(rng, parameters, theta), theta

    @staticmethod
    def fitted(parameters, answers, items=None, covariance=None):
        """A fit with these draws; by default, draws that barely leave the parameters."""
        rng = np.random.default_rng(1)
        if items is None:
            items = parameters.items + 1e-4 * rng.normal(size=(4, 100, *parameters.items.shape))
        if covariance is None:
            shape = (*items.shape[:2], *parameters.covariance.shape)
            covariance = np.broadcast_to(parameters.covariance, shape)
        names = {GGUM: "cmggum", OGIVE: "ogive-multi-unidimensional", ADDITIVE: "ogive-additive"}
        model = build_model(parameters.structure, names[parameters.family])
        population = (
            {CHOLESKY: np.linalg.cholesky(covariance)} if model.population.correlated else {}
        )
        draws = replace(parameters, items=items, covariance=covariance, population=population)
        columns = columns_of(model).gather(draws)
        flat = columns.reshape(len(columns), -1)
        return Fitted(
            model,
            draws.map(lambda values: values.mean((0, 1))),
            flat.mean(1),
            flat.std(1, ddof=1),
            *np.quantile(flat, [0.025, 0.975], axis=1),
            *posterior_means(parameters, answers),
            converged=True,
            details={"draws": items.shape[1]},
            draws=draws,
            diagnostics=diagnose(columns),
            data=Responses(answers, parameters.structure),
        )

    @staticmethod
    def as_draws(*values):
        items, covariance = (
            [getattr(one, part) for one in values] for part in ("items", "covariance")
        )
        return replace(values[0], items=np.array(items), covariance=np.array(covariance))

    @staticmethod
    def curves(parameters, item, theta):
        """Equation 1 of Roberts, Donoghue and Laughlin, term by term: (categories, ...)."""
        count = parameters.structure.categories[item]
        alpha, delta, *tau = parameters.items[:, item]
        weights = [
            sum(
                np.exp(alpha * (w * (theta - delta) - sum(tau[:z]))) for w in (z, 2 * count - 1 - z)
            )
            for z in range(count)
        ]
        return np.array(weights) / sum(weights)

    @classmethod
    def chances(cls, parameters, item, theta):
        """Of each category, at abilities (points, abilities)."""
        trait = theta[:, parameters.structure.home[item]]
        if parameters.family is GGUM:
            return cls.curves(parameters, item, trait)
        alpha, gamma, *alpha0 = parameters.items[:, item]
        return ndtr(np.outer([-1, 1], alpha * trait + sum(alpha0) * theta[:, -1] - gamma))

    @classmethod
    def likelihood(cls, parameters, answers, theta):
        """(persons, points)."""
        product = np.ones((len(answers), len(theta)))
        for item, given in enumerate(answers.T):
            product[given >= 0] *= cls.chances(parameters, item, theta)[given[given >= 0]]
        return product

    @classmethod
    def quadrature(cls, parameters, answers, size=61):
        """Points (points, traits), and each person's prior times likelihood at them."""
        traits = len(parameters.covariance)
        axis = np.linspace(-6, 6, size)
        z = np.stack(np.meshgrid(*[axis] * traits), -1).reshape(-1, traits)
        theta = z @ np.linalg.cholesky(parameters.covariance).T
        prior = np.exp(-(z**2).sum(1) / 2)
        return theta, prior / prior.sum() * cls.likelihood(parameters, answers, theta)


@pytest.fixture(scope="session")
def kit():
    return Kit


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def sampling(monkeypatch):
    """Call it to integrate without the joint grid, however few the traits."""

    def sampling():
        monkeypatch.setattr(choice, "product_size", lambda _: np.inf)

    return sampling

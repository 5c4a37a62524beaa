"""A fit's results as tables. Each is computed when it is first asked for."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.irt.assessment.criteria import Criteria, assess
from simstudy.irt.assessment.item_fit import KINDS, MISFIT, item_fit, observed_means
from simstudy.irt.assessment.location_limits import location_limits
from simstudy.irt.assessment.scoring import (
    Scores,
    posterior_means,
    posterior_modes,
    reliability,
    score_columns,
    with_item_error,
)
from simstudy.irt.data import MISSING
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.items.dif import split
from simstudy.irt.model import Model
from simstudy.irt.naming import columns_of, pair_label
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.cohorts import as_one_normal
from simstudy.irt.quadrature.likelihood import log_likelihood
from simstudy.mcmc.diagnostics import effective_size

SLIGHT_SHIFT = 0.15  # in SDs of the trait


def geweke(draws: NDArray) -> NDArray:
    """Geweke's z of (parameters, chains, draws): the first tenth's mean against the last half's."""
    length = draws.shape[-1]
    draws = draws - draws.mean((1, 2), keepdims=True)
    early, late = draws[..., : max(length // 10, 10)], draws[..., length // 2 :]
    # A short stretch understates its own autocorrelation, so both take that of the long one.
    variance = late.var((1, 2)) / effective_size(late) * (1 + late.size / early.size)
    return (early.mean((1, 2)) - late.mean((1, 2))) / np.sqrt(variance)


def free_slopes(model: Model) -> NDArray[np.bool_]:
    """By item. A trait's only marker counts as free: it sets the unit, and restricts nothing."""
    home = model.structure.home
    fixed = np.array([slope is not None for slope in model.fixed_slopes])
    only_one = np.bincount(home, fixed)[home] == 1
    return ~fixed | (only_one & model.marker)


@dataclass
class Assessment:
    """``seed`` makes every table the same whenever it is made.

    With ``bridged``, the criteria include the marginal likelihood.
    """

    fit: Fitted
    seed: int
    bridged: bool = True

    def __post_init__(self) -> None:
        assert self.fit.data is not None
        self.answers, self.background = self.fit.data.values, self.fit.data.background
        self.parameters = self.fit.parameters
        self.structure = self.fit.model.structure
        self.answered = (self.answers != MISSING).any(1)

    def shared_with(self, model: Model) -> Assessment:
        """The assessment of the same posterior without its last, composite ability."""
        fit, kept = self.fit, slice(len(model.abilities))

        def reduced(parameters: Parameters) -> Parameters:
            return replace(parameters, covariance=parameters.covariance[..., kept, kept])

        fit = replace(
            fit,
            model=model,
            parameters=reduced(fit.parameters),
            draws=fit.draws and reduced(fit.draws),
            scores=fit.scores[:, kept],
            score_sd=fit.score_sd[:, kept],
        )
        other = replace(self, fit=fit)
        other.posterior_pass, other.criteria = self.posterior_pass, self.criteria
        return other

    @cached_property
    def means(self) -> Scores:
        """The estimator's scores, averaged over persons with the same answers and background."""
        data = np.hstack([self.answers, *(part.T for part in self.background or ())])
        rows = np.ascontiguousarray(data).view(f"V{data[0].nbytes}")[:, 0]
        pattern = np.unique(rows, return_inverse=True)[1]
        pooled = (pd.DataFrame(x).groupby(pattern) for x in (self.fit.scores, self.fit.score_sd))
        return Scores(*(groups.transform("mean").to_numpy(float) for groups in pooled))

    @cached_property
    def posterior_pass(self) -> Criteria | None:
        rng = np.random.default_rng(self.seed)
        return (
            assess(self.fit, self.answers, rng, self.bridged, self.background)
            if self.fit.draws
            else None
        )

    @cached_property
    def scores(self) -> pd.DataFrame:
        modes = posterior_modes(self.parameters, self.answers, self.background)
        if self.fit.draws:
            known = posterior_means(self.parameters, self.answers, self.background)
            modes = with_item_error(modes, known, self.means)
        return pd.DataFrame(score_columns(self.parameters.abilities, self.means, modes))

    @cached_property
    def estimates(self) -> pd.DataFrame:
        fit, columns = self.fit, columns_of(self.fit.model)
        table = pd.DataFrame({"group": columns.groups, "parameter": columns.names})
        table = table.assign(estimate=fit.estimate, sd=fit.sd, lower=fit.lower, upper=fit.upper)
        table[["rhat", "ess_bulk", "ess_tail", "geweke_z"]] = np.nan
        if fit.draws and fit.diagnostics:
            z = geweke(columns.gather(fit.draws))
            table = table.assign(**fit.diagnostics._asdict(), geweke_z=z)
        return table.astype(dict.fromkeys(table.columns[2:], float))

    def estimates_with_limits(self, level: float) -> pd.DataFrame:
        """`estimates`, with the profile likelihood intervals of any unfolding items' locations."""
        model, table = self.fit.model, self.estimates.copy()
        if not model.family.unfolding or model.item_prior.tied is not None:
            return table
        answers = self.answers
        if self.background and model.roles.groups > 1:  # a shifted item is another item
            shifts = (
                split(model.roles, self.parameters.items)[2]
                / self.parameters.sd[self.structure.home]
            )
            is_shifted = self.background.groups[1:].T @ (np.abs(shifts) > SLIGHT_SHIFT)
            answers = np.where(is_shifted, MISSING, answers)
        pooled, mean = as_one_normal(self.parameters, self.background)
        limits = location_limits(pooled, answers, level, free_slopes(model))
        limits += mean[self.structure.home, None]
        location, step = model.rows[model.roles.location.argmax()]
        names = [location.label(item, step) for item in self.structure.items]
        by_parameter = pd.DataFrame(limits, names).reindex(table["parameter"]).to_numpy()
        after = table.columns.get_loc("upper") + 1
        table.insert(after, "profile_lower", by_parameter[:, 0])
        table.insert(after + 1, "profile_upper", by_parameter[:, 1])
        return table

    @cached_property
    def draws(self) -> pd.DataFrame:
        if not self.fit.draws:
            return pd.DataFrame(columns=["chain", "draw"])
        values = columns_of(self.fit.model).gather(self.fit.draws)
        index = pd.MultiIndex.from_product(map(range, values.shape[1:]), names=["chain", "draw"])
        names = list(columns_of(self.fit.model).names)
        return pd.DataFrame(values.reshape(len(values), -1).T, index, names).reset_index()

    @cached_property
    def reliability(self) -> pd.DataFrame:
        value, se = reliability(Scores(*(part[self.answered] for part in self.means)))
        traits, vectors = self.parameters.abilities, self.structure.vectors
        lengths = [*np.count_nonzero(vectors, 0), len(vectors)][: len(traits)]
        return pd.DataFrame({"trait": traits, "items": lengths, "reliability": value, "se": se})

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """The model's own correlations between its traits, and those of the scores.

        The additive model has none: its specific scores correlate negatively, as residuals do.
        """
        traits, rows = self.structure.traits, []
        known = self.estimates.set_index("parameter")
        measures = np.transpose(self.structure.vectors) != 0
        pairs = combinations(range(len(traits)), 2)
        for a, b in () if self.parameters.family.has_general_slope else pairs:
            answered = (self.answers[:, measures[t]] != MISSING for t in (a, b))
            both = np.all([given.any(1) for given in answered], 0)
            scores = self.means.value[both]
            attenuated = np.corrcoef(scores[:, a], scores[:, b])[0, 1] if both.sum() > 2 else np.nan
            direct = known.reindex([pair_label("rho", traits, a, b)]).iloc[0]
            rows.append((traits[a], traits[b], direct["estimate"], direct["sd"], attenuated))
        return pd.DataFrame(rows, columns=["trait_1", "trait_2", "direct", "sd", "of_scores"])

    @cached_property
    def criteria(self) -> pd.DataFrame:
        rng = np.random.default_rng([self.seed, 1])
        background = self.background and self.background.of(self.answered)
        at_estimates = log_likelihood(
            self.parameters, self.answers[self.answered], rng, background
        )[0]
        if self.posterior_pass:
            return pd.DataFrame([self.posterior_pass.summary() | {"log_likelihood": at_estimates}])
        count, deviance = self.fit.model.parameter_count, -2 * at_estimates
        aic, bic = deviance + 2 * count, deviance + count * np.log(self.answered.sum())
        return pd.DataFrame(
            [{"log_likelihood": at_estimates, "parameters": count, "aic": aic, "bic": bic}]
        )

    @cached_property
    def pointwise(self) -> pd.DataFrame:
        """The criteria's terms, for each person who gave an answer."""
        if not self.posterior_pass:
            return pd.DataFrame()
        table = pd.DataFrame(self.posterior_pass.by_person, np.flatnonzero(self.answered))
        return table.drop(columns="noise")

    @cached_property
    def predictive(self) -> pd.DataFrame:
        """The Bayesian chi-square of each item."""
        if not (result := self.posterior_pass):
            return pd.DataFrame()
        observed, replicated = result.chi_square.mean(1)
        columns = {"observed": observed, "replicated": replicated, "p": result.item_p}
        return pd.DataFrame({"item": self.structure.items} | columns)

    @cached_property
    def odds_ratios(self) -> pd.DataFrame:
        """The predictive check of each pair of items."""
        if not (self.posterior_pass and (pairs := self.posterior_pass.by_pair)):
            return pd.DataFrame()
        names = np.array(self.structure.items)
        return pd.DataFrame(pairs | {key: names[pairs[key]] for key in ("item_1", "item_2")})

    def _of_group(self, group: int) -> tuple[Parameters, NDArray, NDArray]:
        """Its test as one normal population, its answers, and its mean."""
        members = slice(None) if self.background is None else self.background.groups[group] > 0
        own, mean = as_one_normal(self.parameters, self.background and self.background.of(members))
        return own, self.answers[members], mean

    @cached_property
    def item_fit(self) -> pd.DataFrame:
        """Within each group, if there are any."""
        items, traits = self.structure.items, self.structure.traits
        rows = [
            (
                *(name, traits[one.trait], KINDS[len(one.items)]),
                *[*(items[item] for item in one.items), "", ""][:3],
                *(one.persons, one.chi_square, one.df, one.chi_square / one.df, one.adjusted_ratio),
            )
            for group, name in enumerate(self.structure.groups or [""])
            for one in item_fit(*self._of_group(group)[:2])
        ]
        ratios = dict.fromkeys(("ratio", "adjusted_ratio"), float)
        names = [
            "group",
            "trait",
            "kind",
            "item_1",
            "item_2",
            "item_3",
            "persons",
            "chi_square",
            "df",
        ]
        table = pd.DataFrame(rows, columns=[*names, *ratios]).astype(ratios)
        return table if self.structure.groups else table.drop(columns="group")

    @cached_property
    def observed_means(self) -> pd.DataFrame:
        """Of the first group."""
        own, answers, mean = self._of_group(0)
        origin = mean[self.structure.home]
        named = [
            (self.structure.items[item], theta + origin[item], *values)
            for item, theta, *values in observed_means(own, answers)
        ]
        numbers = dict.fromkeys(("theta", "mean", "persons"), float)
        return pd.DataFrame(named, columns=["item", *numbers]).astype(numbers)


def item_fit_summary(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """MODFIT's summary of the adjusted ratios."""
    ratios = table.groupby(by, sort=False)["adjusted_ratio"]
    over = ratios.agg(lambda values: int((values > MISFIT).sum()))
    return ratios.agg(sets="size", mean="mean", sd="std").assign(misfits=over).reset_index()

"""The built-in generator, as a function for researchers' own generators to call."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simstudy.contracts import Dataset, InputError, Streams
from simstudy.irt.generation.generator import check_passed_over, draw_responses
from simstudy.irt.generation.idle_factors import why_idle
from simstudy.irt.generation.settings import Settings
from simstudy.irt.naming import by_name
from simstudy.irt.truth.estimate_arrays import stem
from simstudy.irt.truth.stated_truth import StatedTruth
from simstudy.irt.truth.truth_table import THETA, THETA_MEAN


def simulate(streams: Streams, theta: ArrayLike | None = None, **settings: Any) -> Dataset:
    """Simulate answers to a test, as the built-in generator does.

    Parameters
    ----------
    streams : the first argument of your generator. Items come from ``streams.fixed``, and persons
        and answers from ``streams.fresh``.
    theta : (persons, traits), or (persons,) for one trait, optional
        The persons' traits, in place of drawn ones. They set ``persons`` and ``traits``. The
        additive and hierarchical 1 models take the general ability as a last column.
    **settings : those of ``generator = "cmggum"``, whose ``model`` may name any other model. With
        ``theta``, a ``correlation`` or ``covariance`` says what population it was drawn from.

    Returns
    -------
    Dataset
        Its ``data`` are `Responses`. Its ``truth`` has the parameters by name, such as
        ``"delta[3]"``, and the traits as ``"theta"``. Both may be edited or replaced: fits are
        scored against the truth that your generator returns.

    Examples
    --------
    >>> def generate(streams, *, persons):
    ...     dataset = simulate(streams, persons=persons, locations="even")
    ...     dataset.data.values[dataset.truth["theta"][:, 0] > 1, 0] = MISSING
    ...     return dataset
    """
    if not hasattr(streams, "fresh"):
        raise InputError(
            f"`simulate` takes your generator's `streams` first, not a {type(streams).__name__}."
        )
    if theta is None:
        checked, abilities = Settings.read(settings), None
    else:
        checked, abilities = _with_theta(settings, theta)
    check_passed_over(checked)
    if checked.correlation is not None and checked.traits is None:
        # A stated `traits` may be a factor, whose other levels have a correlation.
        one_trait = len(checked.structure.traits) == 1
        if one_trait and (reason := why_idle(checked, "correlation")):
            raise InputError(reason, "correlation")

    responses, known = draw_responses(streams, checked, abilities)
    truth: dict[str, Any] = by_name(known.parameters, known.population)
    if theta is None:
        truth[THETA_MEAN] = np.zeros(len(checked.structure.traits))
    elif not (known.population.has_general and known.population.has_latent_general):
        truth = {name: value for name, value in truth.items() if _is_known(name, checked)}
    truth[THETA] = known.theta
    styles = None
    if known.styles is not None and len(set(known.theta[:, 0])) == checked.persons:
        styles = dict(zip(known.theta[:, 0], known.styles, strict=True))
    stated = StatedTruth(truth, responses, checked.family, known.population, styles)
    return Dataset(responses, truth, stated.align)


def _is_known(name: str, settings: Settings) -> bool:
    """The settings' defaults say nothing about the population behind given traits."""
    keys = {"sigma": {"covariance"}}
    if settings.latent_structure.has_correlation_matrix:
        keys["rho"] = {"correlation", "covariance"}
    keys |= {p.name: {p.setting} for p in settings.latent_structure.parameters}
    if stem(name) not in keys or stem(name) in settings.family.names:
        return True
    return bool(keys[stem(name)] & settings.given.keys())


def _with_theta(settings: dict[str, Any], given: ArrayLike) -> tuple[Settings, NDArray]:
    """The settings that go with given traits, and those as (persons, abilities)."""
    theta = _read_theta(given)
    persons, columns = theta.shape
    checked = Settings.read({"persons": persons, **settings})
    if checked.persons != persons:
        raise InputError(
            f"`theta` has {persons:,} rows, but `persons` is {checked.persons:,}. Give a row for "
            "each person.",
            "theta",
        )
    drawn = settings.keys() & {"population", "skewness", "kurtosis", "groups", "covariates"}
    for key in ["correlation"] if isinstance(checked.correlation, str) else sorted(drawn):
        raise InputError(f"`theta` is given, so this `{key}` cannot be drawn. Remove it.", key)

    kind = checked.entry.population
    general = kind.has_general and kind.has_latent_general
    counts_traits = checked.traits or checked.items or checked.design_vectors
    if not counts_traits and len(checked.items_per_trait) == 1 and columns - general > 1:
        checked = Settings.read({**settings, "persons": persons, "traits": columns - general})
    needed = checked.latent_structure.given_abilities
    if needed == 1 and (theta == theta[:, :1]).all():  # a copy of one ability for each subtest
        theta = theta[:, :1]
    if theta.shape[1] != needed:
        order = ", with the general ability last" if general else ""
        raise InputError(
            f"`theta` has {columns} columns, but this model and test need {needed}{order}.", "theta"
        )
    return checked, checked.latent_structure.with_all_abilities(theta)


def _read_theta(given: ArrayLike) -> NDArray:
    try:
        theta = np.array(given, float)
    except TypeError, ValueError:
        theta = np.empty(())
    if theta.ndim not in (1, 2) or not theta.size or not np.isfinite(theta).all():
        raise InputError("Give `theta` as finite numbers, persons × traits.", "theta")
    return theta.reshape(len(theta), -1)

"""The example of Morris, White and Crowther (2019): three models for a trial's hazard ratio."""

import numpy as np
from scipy import optimize

from simstudy import Dataset, Estimate, Estimation


def generate(streams, *, shape, patients=300, rate=0.1, log_hazard_ratio=-0.5, follow_up=5.0):
    """Patients are treated with probability 0.5, have Weibull event times with the cumulative
    hazard rate · exp(log_hazard_ratio · treated) · t^shape, and are censored at follow_up."""
    treated = streams.fresh.integers(2, size=patients)
    hazard = rate * np.exp(log_hazard_ratio * treated)
    time = (streams.fresh.exponential(size=patients) / hazard) ** (1 / shape)
    data = (np.minimum(time, follow_up), time <= follow_up, treated)
    return Dataset(data, truth={"theta": log_hazard_ratio})


def exponential(data, rng):
    """Maximum likelihood with a constant hazard in each arm."""
    time, event, treated = data
    events = np.bincount(treated, event)
    log_rates = np.log(events / np.bincount(treated, time))
    return {"theta": Estimate(log_rates[1] - log_rates[0], sd=np.sqrt(np.sum(1 / events)))}


def weibull(data, rng):
    """Maximum likelihood with Weibull hazards of one shape, and SEs from observed information."""
    time, event, treated = data
    events, log_time = np.bincount(treated, event), np.log(time)

    def profile_score(shape):  # given the shape, each arm's rate has a closed form
        exposure = time**shape
        mean_log_time = np.bincount(treated, exposure * log_time) / np.bincount(treated, exposure)
        return events.sum() / shape + log_time[event].sum() - events @ mean_log_time

    shape = optimize.brentq(profile_score, 0.01, 100)
    rates = events / np.bincount(treated, time**shape)
    x = np.column_stack([np.ones_like(time), treated, log_time])
    information = x.T * (rates[treated] * time**shape) @ x
    information[2, 2] += events.sum() / shape**2
    sd = np.sqrt(np.linalg.inv(information)[1, 1])
    return {"theta": Estimate(np.log(rates[1] / rates[0]), sd=sd)}


def cox(data, rng):
    """Cox's partial likelihood, maximised by Newton's method. Event times have no ties."""
    time, event, treated = data
    latest_first = np.argsort(-time)
    event, treated = event[latest_first], treated[latest_first]
    at_risk_treated, at_risk_control = np.cumsum(treated)[event], np.cumsum(1 - treated)[event]
    theta = 0.0
    for _ in range(50):
        weight = at_risk_treated * np.exp(theta)
        expected = weight / (weight + at_risk_control)
        information = np.sum(expected * (1 - expected))
        step = np.sum(treated[event] - expected) / information
        theta += step
        if abs(step) < 1e-9:
            break
    return Estimation({"theta": Estimate(theta, sd=information**-0.5)}, converged=abs(step) < 1e-9)

"""A model's priors in words, since a Bayes factor means nothing without them."""

from simstudy.irt.distributions import Distribution, Pooled, Prior
from simstudy.irt.model import Model

MOST_NAMED = 3  # parameters that share a prior


def describe_priors(model: Model) -> str:
    """Such as "alpha ~ half-normal(sd 2); gamma ~ normal(mean 0, sd 2); uniform correlations"."""
    parts = []
    for (parameter, step), priors in zip(model.rows, model.priors, strict=True):
        labels: dict[Prior, list[str]] = {}
        for item, prior in zip(parameter.owners(model.structure), priors, strict=True):
            if prior is not None:
                labels.setdefault(prior, []).append(parameter.label(item, step))
        usual = max(labels.values(), key=len, default=None)
        for prior, names in labels.items():
            name = ", ".join(names[:MOST_NAMED])
            if names is usual:
                name = parameter.label("·", step).removesuffix("[·]")
            elif len(names) > MOST_NAMED:
                name += f" and {len(names) - MOST_NAMED:,} more"
            parts.append(f"{name} ~ {in_words(prior)}")
    if fixed := sum(value is not None for value in model.fixed_slopes):
        parts.append("1 fixed slope" if fixed == 1 else f"{fixed:,} fixed slopes")
    population = model.population
    uniform = population.free_correlations
    for free, stated in zip(population.free_parameters, model.population_priors, strict=True):
        if free.group == "correlation":
            uniform = True
        else:
            parts.append(f"{free.name} ~ {in_words(stated)}")
    if model.wishart:
        parts.append("inverse Wishart covariance (scale 0.001·I, as many df as correlated traits)")
    elif uniform:
        parts.append("uniform correlations")
    if model.marker and not model.wishart:
        parts.append("trait SDs ~ lognormal(mean 0, sd 1)")
    return "; ".join(parts)


def in_words(prior: Prior) -> str:
    if not isinstance(prior, Distribution | Pooled):
        return "flat"
    kind, named = (
        ("pooled", vars(prior)) if isinstance(prior, Pooled) else (prior.kind, prior.named)
    )
    named = {name: value for name, value in named.items() if value is not None}
    return f"{kind}({', '.join(f'{name} {value:.4g}' for name, value in named.items())})"

"""Wang and Wu's model as a NumPyro user would write it from the paper, with none of simstudy."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def cmggum(answers, trait, free):
    """``answers`` is (persons, items) with codes 0 to 3, ``trait`` gives each item's trait, and
    ``free`` lists the items whose slope is not fixed at 1.
    """
    (persons, items), traits = answers.shape, trait.max() + 1
    slopes = numpyro.sample("alpha", dist.LogNormal(0, 0.5).expand([len(free)]))
    delta = numpyro.sample("delta", dist.Normal(0, 2).expand([items]))
    tau = numpyro.sample("tau", dist.Normal(jnp.array([-2, -1, -0.5]), 2).expand([items, 3]))
    root = numpyro.sample("root", dist.InverseWishartCholesky(traits, 0.001 * jnp.eye(traits)))
    z = numpyro.sample("z", dist.Normal().expand([persons, traits]))

    alpha = jnp.ones(items).at[free].set(slopes)[:, None]
    distance = ((z @ root.T)[:, trait] - delta)[..., None]
    steps = jnp.pad(tau.cumsum(1), ((0, 0), (1, 0)))
    category = jnp.arange(4)
    logits = jnp.logaddexp(
        alpha * (category * distance - steps), alpha * ((7 - category) * distance - steps)
    )
    numpyro.sample("answers", dist.Categorical(logits=logits), obs=answers)

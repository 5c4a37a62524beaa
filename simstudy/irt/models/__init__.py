"""Response functions, priors, populations and generators."""

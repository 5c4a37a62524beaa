"""The Gibbs sampler whose likelihood is tabulated on a grid of trait values."""

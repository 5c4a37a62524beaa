"""The estimator `numpyro`: a researcher's own model, fitted by NUTS."""

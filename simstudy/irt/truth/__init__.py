"""Bringing a fit and the truth behind its data onto one scale. No estimator imports this."""

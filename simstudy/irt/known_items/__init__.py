"""Estimators of the persons alone, which take the items and the population as known."""

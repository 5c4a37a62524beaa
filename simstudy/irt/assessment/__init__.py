"""Scores, reliability, information criteria and predictive checks."""

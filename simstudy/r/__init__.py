"""Generators, estimators and steps that are written in R."""

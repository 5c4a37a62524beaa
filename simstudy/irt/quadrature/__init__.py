"""Integrating each person's traits out of their likelihood, in NumPy.

`interface` says what a method answers, and `choice.quadrature_for` picks one for a test. Every
method takes the traits as normal, so `cohorts` first divides the persons by group.
"""

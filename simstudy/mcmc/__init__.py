"""Markov chain Monte Carlo, for any model: moves, diagnostics, stopping and compilation."""

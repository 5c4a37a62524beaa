"""Fingerprints of a researcher's code: syntax trees, and the values that functions carry."""

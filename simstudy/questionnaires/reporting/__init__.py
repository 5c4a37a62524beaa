"""The findings, figures and pages of fits and comparisons, made from their tables."""

"""Response functions: one file for each kind of item."""

"""The priors of item parameters."""

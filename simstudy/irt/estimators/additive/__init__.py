"""The `gibbs` sampler for the additive model, whose items measure two abilities each."""

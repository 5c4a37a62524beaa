"""The lattice Gibbs sampler, NUTS and marginal MAP, with their starts and diagnostics."""

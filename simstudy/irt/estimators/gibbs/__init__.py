"""The lattice Gibbs sampler for between-item models."""

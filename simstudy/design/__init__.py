"""From a design file to a checked plan: the grid, identities, random streams and fingerprints."""

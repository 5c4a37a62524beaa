"""Latent structures: one file for each way in which persons may differ."""

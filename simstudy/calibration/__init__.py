"""Simulation-based calibration. Workers import only `ranking`, which loads no tables or plots."""

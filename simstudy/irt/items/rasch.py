"""Rasch's (1960) items: P(correct) = logistic(θ − b). The trait's variance is then free."""

from dataclasses import replace

from simstudy.irt.items.two_pl import TWO_PL

RASCH = replace(TWO_PL, name="rasch", fixed_slope=1.0)

"""Performance measures with Monte Carlo standard errors, from any table of estimates."""

from simstudy.analysis.summaries import contrasts, performance
from simstudy.analysis.variation import variation_explained

__all__ = ["contrasts", "performance", "variation_explained"]

"""Real questionnaires: `fit`, `compare` and `score`, on the models that studies use."""

from simstudy.questionnaires.fitting import compare, fit
from simstudy.questionnaires.results import Comparison, Fit, load_fit
from simstudy.questionnaires.scoring import score

__all__ = ["Comparison", "Fit", "compare", "fit", "load_fit", "score"]

"""Reading and checking response files. Nothing here loads JAX."""

from simstudy.irt.io.responses.questionnaire import Questionnaire
from simstudy.irt.io.responses.reading import read_answers, read_responses

__all__ = ["Questionnaire", "read_answers", "read_responses"]

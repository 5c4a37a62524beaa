"""Reading and checking response files. Nothing here loads JAX."""

from simstudy.irt.io.responses.coding import Coding
from simstudy.irt.io.responses.reading import Questionnaire, read_answers, read_responses

__all__ = ["Coding", "Questionnaire", "read_answers", "read_responses"]

"""A study's main results in sentences that claim no more than Monte Carlo error allows.

What would invalidate a method comes first, then which method is better, and then description.
"""

from dataclasses import dataclass

from simstudy.analysis.digest import Digest
from simstudy.report import selection
from simstudy.report.findings import description, ranking, validity


@dataclass(frozen=True)
class Finding:
    """One that ``is_warning`` qualifies the tables, so the terminal prints it too."""

    text: str
    is_warning: bool = False


def findings(study: Digest) -> list[Finding]:
    if "solve" in study.design:
        warnings = [*description.unsolved(study), *validity.inflated_tests(study)]
        found = [Finding(text) for text in description.solved(study)]
        return found + [Finding(text, is_warning=True) for text in warnings]
    agreed, disputed = ranking.accuracy(study)
    warnings = [
        *validity.inflated_tests(study),
        *validity.low_coverage(study),
        *validity.hidden_parameters(study),
        *disputed,
    ]
    others = [
        *selection.findings(study),
        *validity.sound_tests(study),
        *ranking.power(study),
        *agreed,
        *validity.bias(study),
        *validity.sound_coverage(study),
        *description.ranges(study),
        *description.lacking(study),
    ]
    return [Finding(text, is_warning=True) for text in warnings] + list(map(Finding, others))

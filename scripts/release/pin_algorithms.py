"""Record the code behind the version of each built-in generator and estimator.

Stored fits go by those versions, so a changed algorithm that kept its version would mix old results
with new. A test compares the code with this record. Comments, docstrings and layout do not count.

    python -m scripts.release.pin_algorithms                  after raising the versions concerned
    python -m scripts.release.pin_algorithms --same-results   after a change that alters no result
"""

import argparse
import json
import re
import sys
from pathlib import Path

from simstudy.design.code.slicing import Slice
from simstudy.design.identity import key_of
from simstudy.design.resolver import BUILT_IN, built_in
from simstudy.design.sources import Sources

PINS = Path(__file__).parents[2] / "tests" / "irt" / "algorithms.json"
COUNTED = r"simstudy\.(irt|bayes|mcmc|contracts|design\.streams)"


def current_pins(sources: Sources) -> dict[str, dict[str, str]]:
    """By name: the version, and a digest of all the statements that it can reach."""
    pins = {}
    for role in BUILT_IN:
        for name, algorithm in built_in(role).items():
            statements = Slice(sources, "simstudy")
            # By its class, since the statement that makes it holds the version itself.
            statements.need(type(algorithm).__module__, (type(algorithm).__name__,))
            if role == "generator":
                statements.need("simstudy.design.streams")
                statements.need("simstudy.irt.generation.simulation")
            else:
                statements.need(algorithm.kind.__module__, (algorithm.kind.__name__,))
            if hasattr(getattr(algorithm, "kind", None), "fitter"):  # which it imports by name
                fitter, function = algorithm.kind.fitter.split(":")
                statements.need(f"simstudy.irt.estimators.{fitter}", (function,))
            statements.complete()
            parts = {k: v for k, v in statements.parts().items() if re.search(COUNTED, k)}
            pins[name] = {"version": algorithm.version, "code": key_of(parts)}
    return pins


def changed_unannounced(pins: dict[str, dict[str, str]]) -> list[str]:
    """The algorithms whose code differs from the record, while their version does not."""
    recorded = json.loads(PINS.read_text())
    return [
        name
        for name, pin in pins.items()
        if name in recorded
        and pin != recorded[name]
        and pin["version"] == recorded[name]["version"]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--same-results", action="store_true")
    options = parser.parse_args()
    pins = current_pins(Sources(Path.cwd()))
    if (changed := changed_unannounced(pins)) and not options.same_results:
        sys.exit(
            f"The code of {', '.join(changed)} has changed. Raise `version` in "
            "simstudy/irt/plugins.py wherever results can differ, and then add --same-results "
            "for the others."
        )
    PINS.write_text(json.dumps(pins, indent=1) + "\n")


if __name__ == "__main__":
    main()

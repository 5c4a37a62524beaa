import subprocess
import sys

import pytest

# Prints how many programs JAX compiled, and how many were loaded from disk.
FIT = """
import sys, jax, simstudy
events = []
jax.monitoring.register_event_time_span_listener(lambda name, *_, **__: events.append(name))
simstudy.fit(sys.argv[1], {"first": "2-7", "second": "8-13"}, seed=5, max_draws=200)
print(events.count("/jax/core/compile/backend_compile_duration"))
print(events.count("/jax/core/compile/load"))
"""


@pytest.mark.slow
def test_a_new_process_compiles_nothing_for_other_answers_of_the_same_shape(fit, survey, tmp_path):
    other = survey.iloc[::-1, [0, *range(12, 0, -1)]]
    other.columns = ["id", *(f"other {i}" for i in range(12))]
    other.to_csv(tmp_path / "other.csv", index=False)
    command = [sys.executable, "-c", FIT, tmp_path / "other.csv"]
    compiled, loaded = map(int, subprocess.check_output(command).split())
    assert compiled == 0
    assert loaded > 0

import os
from pathlib import Path

import pytest

# One compute thread for each test process, as in a study's workers.
os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def outside_data():
    """The folder of reference data sets whose licences keep them out of this repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside reference data are not beside this checkout")
    return folder

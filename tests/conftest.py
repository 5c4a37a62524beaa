from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def outside_data():
    """The folder of reference data sets whose licences keep them out of this repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside reference data are not beside this checkout")
    return folder

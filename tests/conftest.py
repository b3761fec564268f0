import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which is not part of the repository."""
    if "TKSG_DATA" not in os.environ:
        pytest.skip("TKSG_DATA does not name the folder of real data")
    return Path(os.environ["TKSG_DATA"]).resolve()

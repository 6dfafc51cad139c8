import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _quiet_reference():
    """The references overflow and divide by zero on purpose."""
    with np.errstate(all="ignore"):
        yield

import os
import random

import pytest


@pytest.fixture
def rng() -> random.Random:
    """Set FORKPOINT_TEST_SEED to try other inputs."""
    return random.Random(int(os.environ.get("FORKPOINT_TEST_SEED", "1")))

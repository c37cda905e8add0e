import pytest

from tests.language.python_tools import Shop


@pytest.fixture
def shop():
    return Shop()

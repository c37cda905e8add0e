import pytest

from forkpoint import Interpreter
from tests.effects.shop import Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def open_run(tmp_path, shop):
    """Each call is a new Interpreter that knows only what is in the store."""
    return lambda name="run", **options: Interpreter(
        name, **{"store": tmp_path / "runs.db", "tools": shop.tools, **options}
    )


@pytest.fixture(params=["memory", "sqlite"])
async def js(request, open_run):
    async with open_run(**({"store": None} if request.param == "memory" else {})) as js:
        yield js

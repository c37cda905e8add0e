from collections.abc import Iterator

import pytest
import quickjs_rs

from tests.rewrite.engines import Repl


@pytest.fixture
def repl() -> Iterator[Repl]:
    with quickjs_rs.Runtime() as runtime, runtime.new_context() as context:
        yield Repl(context)

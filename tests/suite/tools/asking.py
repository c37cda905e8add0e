"""Tools that wait for more than an approval, and one that is made from a JSON Schema."""

from forkpoint import Interpreter, current_call, tool
from tests.suite.effects import folder, perform
from tests.suite.tools import basic

_SCHEMA = {"type": "object", "properties": {"seat_count": {"type": "integer"}}, "required": ["seat_count"]}


@tool(schema=_SCHEMA, description="Returns its arguments.")
async def reserve(args):
    return args


@tool(external=True)
def locate(n: int) -> str:
    """The application answers it."""
    raise AssertionError("An external tool never runs.")


async def interview() -> list:
    """Asks the same question twice."""
    return [current_call().ask("Which?"), current_call().ask("Which?")]


async def delegate() -> list:
    """Runs a nested script, which has an effect and then makes two equal calls that need approval."""
    tools = [basic.stamp, basic.gated]
    async with Interpreter(current_call(), store=folder() / "nested.db", tools=tools) as nested:
        result = await nested.run(
            "const pay = () => tools.gated({n: 2}).catch(error => error.name);"
            "[await tools.stamp({n: 1}), await pay(), await pay()]"
        )
    await perform("delegate", 0)
    return result.value

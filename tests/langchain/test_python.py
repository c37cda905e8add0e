"""`language="python"`. The suite runs the guarantees in it."""

import datetime
from decimal import Decimal

import pytest
from deepagents import create_deep_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from forkpoint import UsageError
from forkpoint.langchain import CodeInterpreterMiddleware
from tests.langchain.agents import plain_agent
from tests.langchain.scripted import ScriptedModel, run


@tool
def price(day: datetime.date, rate: Decimal) -> dict[str, Decimal]:
    """The price on a day."""
    return {"total": rate * day.day}


async def test_a_python_script_gets_typed_values_and_sub_agents():
    model, middleware = ScriptedModel(), [CodeInterpreterMiddleware(ptc=["price"], language="python")]
    agent = create_deep_agent(model, [price], middleware=middleware, checkpointer=InMemorySaver())
    code = """import datetime, decimal
found = await tools.price(day=datetime.date(2026, 1, 3), rate=decimal.Decimal("1.10"))
found["total"], await task(description="x", subagent_type="general-purpose"), await task("y")"""
    assert await run(agent, code) == "<result>(Decimal('3.30'), 'answer to x', 'answer to y')</result>"
    assert "```python" in model.requests[0][0][0].text


@pytest.mark.parametrize(("first", "then"), [("python", "javascript"), ("javascript", "python")])
async def test_a_thread_keeps_its_language(first, then):
    saver = InMemorySaver()
    await run(plain_agent(saver, [], language=first), "kept = 7" if first == "python" else "const kept = 7")
    with pytest.raises(UsageError, match=f"is in {first}.*cannot be opened in {then}"):
        await run(plain_agent(saver, [], language=then), "1")
    assert await run(plain_agent(saver, [], language=first), "kept") == "<result>7</result>"


def test_an_unknown_language_is_refused():
    with pytest.raises(UsageError, match="ruby"):
        CodeInterpreterMiddleware(language="ruby")

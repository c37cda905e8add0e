"""Scripts under Pydantic AI, beside pydantic-ai-harness's `CodeMode`, and under the OpenAI Agents SDK."""

import tempfile
from pathlib import Path

import agents
import pydantic_ai
import pydantic_ai_harness
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic_ai.models.function import FunctionModel

from benchmarks.measure import Row, main, race
from forkpoint.openai_agents import code_mode
from forkpoint.pydantic_ai import CodeMode

COUNT = 500
TOTAL = COUNT * (COUNT - 1)
WAYS = {
    "in sequence": f"total = 0\nfor n in range({COUNT}):\n    total += await double(n=n)\ntotal",
    "in parallel": f"import asyncio\nsum(await asyncio.gather(*[double(n=n) for n in range({COUNT})]))",
}


async def double(n: int) -> int:
    return 2 * n


def under_pydantic_ai(capability, code):
    async def scripted(messages, info):
        if len(messages) == 1:
            return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("run_code", {"code": code})])
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart(str(messages[-1].parts[0].content))])

    agent = pydantic_ai.Agent(FunctionModel(scripted), tools=[double], capabilities=[capability])

    async def run():
        assert (await agent.run("Go.")).output in (str(TOTAL), f"<result>{TOTAL}</result>")

    return run


def under_openai_agents(change, calls, is_right):
    model = ScriptedModel()
    agent = change(agents.Agent("doubler", model=model, tools=[agents.function_tool(double)]))

    async def run():
        model.extend([calls, [assistant_message("Done.")]])
        result = await agents.Runner.run(agent, "Go.")
        assert is_right([each.output for each in result.new_items if hasattr(each, "output")])

    return run


async def rows():
    agents.set_trace_processors([])
    found = []
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "runs.db")
        for way, code in WAYS.items():
            ours, theirs = await race(
                under_pydantic_ai(CodeMode(store=store), code),
                under_pydantic_ai(pydantic_ai_harness.CodeMode(max_tool_calls=COUNT), code),
                rounds=11,
            )
            work = f"{COUNT} calls under Pydantic AI, {way}, on SQLite"
            found.append(Row(work, ours, "ms", "pydantic-ai-harness", theirs, 1))
        ours, theirs = await race(
            under_openai_agents(
                lambda agent: code_mode(agent, store=store, language="python"),
                [function_call("run_code", {"code": WAYS["in parallel"]}, call_id="script")],
                lambda outputs: outputs[0].startswith(f"<result>{TOTAL}</result>"),
            ),
            under_openai_agents(
                lambda agent: agent,
                [function_call("double", {"n": n}, call_id=f"call_{n}") for n in range(COUNT)],
                lambda outputs: sum(outputs) == TOTAL,
            ),
            rounds=3,
        )
    work = f"{COUNT} calls under OpenAI Agents, in parallel, on SQLite"
    return [*found, Row(work, ours, "ms", "the model's own calls, in one turn", theirs)]


if __name__ == "__main__":
    main(rows)

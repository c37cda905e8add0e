"""LangChain drops an argument that a tool does not have, and a purge that was meant as a dry run is real."""

import pytest
from deepagents import create_deep_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool

import forkpoint
from forkpoint.langchain import CodeInterpreterMiddleware
from tests.langchain.agents import APPROVE
from tests.langchain.scripted import ScriptedModel, answer
from tests.langchain.workers import ROUTES, follow, plan, script


def agent_with(saver, purges, guard=None, **options):
    @tool
    @forkpoint.tool(**options)
    def purge(customer: int, dry_run: bool = False) -> str:
        """Erases a customer."""
        purges.append(dry_run)
        return "done"

    per_call = (
        [HumanInTheLoopMiddleware({"purge": True}, interrupt_mode=guard)] if guard == "per_call" else []
    )
    return create_deep_agent(
        ScriptedModel(respond=follow),
        [purge],
        middleware=[CodeInterpreterMiddleware(ptc=["purge"]), *per_call],
        interrupt_on={"purge": True} if guard == "batched" else None,
        checkpointer=saver,
    )


def purge(**more):
    return "purge", {"customer": 7, **more}


@pytest.mark.parametrize(
    "options", [{"once": True}, {"timeout": 60}, {"guard": "batched"}, {"guard": "per_call"}]
)
async def test_a_models_call_has_its_names_converted_or_refused(worker, options):
    agent = agent_with(worker.saver, purges := [], **options)
    for args, reply in [({"dryRun": True}, "done"), ({"dry": True}, "dry: no such argument")]:
        output = await worker.send(agent, plan(purge(**args)))
        assert reply in answer(await worker.answer(agent, APPROVE) if "__interrupt__" in output else output)
    assert purges == [True]


@pytest.mark.parametrize(
    ("task", "guard"),
    [
        (plan(purge()), "batched"),
        (plan(purge()), "per_call"),
        (plan(script("await tools.purge({customer: 7})")), "batched"),
        (ROUTES["script"](purge()), "batched"),
    ],
    ids=["batched", "per call", "script", "sub-agent"],
)
async def test_so_has_a_reviewers_edit(worker, task, guard):
    def edit(**more):
        return {"type": "edit", "edited_action": {"name": "purge", "args": purge(**more)[1]}}

    agent = agent_with(worker.saver, purges := [], guard)
    await worker.send(agent, task)
    with pytest.raises(ValueError, match="dry: no such argument"):
        await worker.answer(agent, edit(dry=True))
    assert "done" in answer(await worker.answer(agent, edit(dryRun=True)))
    assert purges == [True]


async def test_an_edit_can_mend_a_name_that_the_model_got_wrong(worker):
    agent = agent_with(worker.saver, purges := [], "batched")
    await worker.send(agent, plan(purge(dry=True)))
    mended = {"type": "edit", "edited_action": {"name": "purge", "args": purge(dry_run=True)[1]}}
    assert "done" in answer(await worker.answer(agent, mended)) and purges == [True]

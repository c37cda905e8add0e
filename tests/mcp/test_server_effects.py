"""Repairs, previews and plans over MCP: the model may ask for them, and only a person approves."""

import pytest
from mcp import types

from forkpoint import Interpreter
from tests.mcp.servers import ask
from tests.mcp.shop import STORE

LOOP = "for (const order of [1, 2, 3]) await tools.refund({order}); 'all'"
WHOLE = "approve the whole plan"

either_protocol = pytest.mark.parametrize("mode", ["legacy", "auto"])


def answering(shop, *contents):
    remaining = list(contents)

    async def answer(context, form):
        shop.forms.append(form)
        if not remaining:
            return types.ElicitResult(action="cancel")
        return types.ElicitResult(action="accept", content=remaining.pop(0))

    return answer


async def deciders():
    async with Interpreter("a", store=STORE) as run:
        return [call.decided_by for call in await run.calls()]


async def test_a_model_repairs_its_script(shop):
    async with shop.client() as client:
        reply = await ask(client, code="await tools.lookUp({order: 1}); null.x", failed=True)
        assert "look_up (1)" in reply and "repair: true" in reply
        changed = {"code": "await tools.lookUp({order: 2})", "repair": True}
        assert "allow_changed: true" in await ask(client, failed=True, **changed)
        assert shop.ran == ["look_up 1"]
        assert "<result>20</result>" in await ask(client, allow_changed=True, **changed)
        assert "nothing to repair" in await ask(client, failed=True, **changed)
    assert shop.ran == ["look_up 1", "look_up 2"]


async def test_a_models_preview_runs_nothing_and_approves_nothing(shop):
    async with shop.client() as client:
        assert "refund (3)" in await ask(client, code=LOOP, preview=True)
        assert "<paused>" in await ask(client, code=LOOP)
        assert "waits for a decision" in await ask(client, code=LOOP, preview=True, failed=True)
        assert "<paused>" in await ask(client, "resume")
    assert shop.ran == []


async def test_a_preview_that_never_ends_is_given_up(shop):
    async with shop.client(wait=0.2) as client:
        reply = await ask(client, code="for (;;) await tools.lookUp({order: 1})", preview=True, failed=True)
        assert "took too long" in reply
    assert shop.ran == []


@either_protocol
async def test_a_person_approves_a_whole_plan_in_one_form(shop, mode):
    async with shop.client(answering(shop, {"plan": WHOLE}), mode=mode) as client:
        assert await ask(client, code=LOOP, name="a") == "<result>all</result>"
    [form] = shop.forms
    assert all(f'- refund {{"order": {order}}}' in form.message for order in (1, 2, 3))
    assert shop.ran == ["refund 1", "refund 2", "refund 3"]
    assert await deciders() == ["the user of mcp, over MCP"] * 3


async def test_rejecting_a_call_does_not_approve_the_plan_around_it(shop):
    code = LOOP.replace("({order})", "({order}).catch(() => 0)")
    async with shop.client(answering(shop, {"plan": WHOLE, "call_1": "reject"})) as client:
        assert "<paused>" in await ask(client, code=code, name="a")
    assert shop.ran == [] and await deciders() == ["the user of mcp, over MCP", None]


async def test_a_plan_too_large_to_show_cannot_be_approved(shop):
    code = LOOP.replace("{order}", "{order, note: 'x'.repeat(8000)}")
    async with shop.client(answering(shop, {"plan": WHOLE})) as client:
        assert "<paused>" in await ask(client, code=code)
    assert list(shop.forms[0].requested_schema["properties"]) == ["call_1"] and shop.ran == []


async def test_a_plan_that_went_stale_while_its_form_was_open_approves_nothing(shop):
    async def slow_person(context, form):
        if shop.forms:
            return types.ElicitResult(action="cancel")
        async with Interpreter("a", store=STORE, tools=shop.tools()) as run:
            await run.resume(approve=["1"])
        return await answering(shop, {"plan": WHOLE})(context, form)

    async with shop.client(slow_person) as client:
        assert "<paused>" in await ask(client, code=LOOP, name="a")
    assert shop.ran == ["refund 1"]


async def test_a_person_sees_that_a_call_repeats_one_of_a_failed_script(shop):
    async with shop.client(answering(shop, {"call_1": "approve"})) as client:
        await ask(client, code="await tools.refund({order: 1}); null.x", failed=True)
        await ask(client, code="await tools.refund({order: 1})")
    assert ["repeats call 1" in form.message for form in shop.forms] == [False, True]


async def test_a_server_for_python_shows_and_runs_python(shop):
    async with shop.client(language="python") as client:
        offered = (await client.list_tools()).tools[0]
        assert "async def look_up(order: int) -> int:" in offered.description
        assert "JavaScript" not in offered.model_dump_json()
        assert (await ask(client, "search_tools", query="refund")).startswith("async def refund(")
        assert await ask(client, code="[await tools.look_up(2)]", name="a") == "<result>[20]</result>"
    async with shop.client() as client:
        assert "This run is in python" in await ask(client, code="1", name="a", failed=True)

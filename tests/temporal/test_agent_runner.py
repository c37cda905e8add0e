"""Approvals, forks and continue-as-new for a workflow that runs an agent. The model is scripted."""

import json

import pytest
from deepagents.backends import FilesystemBackend
from temporalio.client import WorkflowFailureError

from tests.langchain.scripted import SEPARATOR
from tests.temporal import desk, shop
from tests.temporal.agent_workflows import Ask, Chat
from tests.temporal.harness import deployed, pending, refusal, until
from tests.temporal.test_script_runner import LARGE_HEAP

GATED = {"interrupt_on": {"gated": True}}


def doing(*calls):
    return f"do {json.dumps(calls)}"


def decide(handle, **decisions):
    return handle.execute_update("forkpoint.decide", decisions)


async def answers(handle):
    return (await handle.result())["answers"]


async def test_a_scripts_calls_wait_for_approval_without_a_worker(agents):
    code = """
        await tools.count();
        (await Promise.allSettled([5, 6, 7].map(n => tools.gated({n}))))
            .map(each => each.value ?? each.reason.name)
    """
    async with agents() as temporal:
        handle = await temporal.start(Chat, [code], GATED, [])
        five, six, seven = await pending(handle)
        assert five == {"id": "1", "tool": "gated", "args": {"n": 5}, "reason": "approval"}
    await handle.signal("forkpoint.decide", {"approve": [seven["id"]]})

    async with agents(queue=temporal.queue) as temporal:
        assert "already been decided" in await refusal(handle, "forkpoint.decide", {"approve": ["3"]})
        assert "no call with the id" in await refusal(handle, "forkpoint.decide", {"approve": ["99"]})
        assert "args.n" in await refusal(handle, "forkpoint.decide", {"edit": {six["id"]: {"n": "x"}}})
        await decide(handle, reject={five["id"]: "too old"})
        assert await pending(handle) == [six]
        await decide(handle, edit={six["id"]: {"n": 60}})
        [reply] = await answers(handle)
        assert reply.startswith('<result>["RejectedError", 600, 70]</result>')
        assert "n was 6, and is now 60" in reply
        await temporal.replay(handle)
    assert sorted(shop.ran("gated")) == [7, 60] and len(shop.ran("count")) == 1


async def test_the_models_own_calls_are_decided_the_same_way(agents):
    options = {"interrupt_on": {"gated": {"allowed_decisions": ["approve", "reject"]}}, "after": 1}
    prompt = doing(["gated", {"n": 1}], ["gated", {"n": 2}], ["ask", {"question": "Which?"}])
    async with agents() as temporal:
        handle = await temporal.start(Chat, [prompt], options, [])
        one, two = await pending(handle)
        assert "only approve, reject" in await refusal(handle, "forkpoint.decide", {"edit": {"1": {"n": 3}}})
        await decide(handle, approve=[two["id"]])
        assert await pending(handle) == [one] and not shop.ran("gated")
        await decide(handle, reject={one["id"]: "no"})
        [question] = await pending(handle)
        assert question == {
            "id": "3",
            "tool": "interrupt",
            "args": {"value": "Which?"},
            "reason": "interrupt",
        }
        await decide(handle, results={"3": "That one."})
        [text] = await answers(handle)
        await temporal.replay(handle)
    assert "with reason: no" in text and text.endswith(f"20{SEPARATOR}That one.")
    assert shop.ran("gated") == [2]


async def test_an_uncertain_call_and_an_offer_of_branches_are_pending_too(agents):
    async with agents() as temporal:
        handle = await temporal.start(
            Chat, ["[await tools.single({n: 1}), await branch(['a', 'b'])]"], {}, []
        )
        [call] = await pending(handle)
        assert (call["tool"], call["reason"]) == ("single", "uncertain")
        assert "may have taken effect" in await refusal(handle, "forkpoint.decide", {"approve": ["1"]})
        await decide(handle, retry=["1"])
        assert await pending(handle) == [
            {"id": "2", "tool": "branch", "args": {"values": ["a", "b"]}, "reason": "branch"}
        ]
        assert "'c' is not one of" in await refusal(handle, "forkpoint.decide", {"results": {"2": "c"}})
        await decide(handle, results={"2": "b"})
        assert await answers(handle) == ['<result>["charged", "b"]</result>']


async def test_six_turns_with_continue_as_new_after_each(agents):
    todos = [{"content": "pack", "status": "pending"}]
    prompts = [
        "let laps = 1 // the opening prompt",
        "await tools.writeFile({file_path: '/log', content: `lap ${++laps}`}); laps",
        doing(["write_todos", {"todos": todos}]),
        "[++laps, await tools.count()]",
        "[++laps, await tools.count()]",
        "[++laps, (await tools.readFile({file_path: '/log'})).includes('lap 2')]",
    ]
    async with agents() as temporal:
        handle = await temporal.start(Chat, prompts, {"between": True}, [])
        result = await handle.result()
        assert len(await temporal.histories(handle)) == 6
        await temporal.replay(handle)
    assert result["answers"][3:] == [f"<result>{each}</result>" for each in ("[3, 1]", "[4, 2]", "[5, true]")]
    assert result["files"] == {"/log": "lap 2"} and result["todos"] == todos
    assert [sum(each.text == prompts[0] for each in request) for request in desk.requests] == [1] * 12
    assert len(desk.requests[-1]) == 1 + 5 * 4 + 3


@pytest.mark.parametrize("mode", ["thread", "call"])
async def test_continue_as_new_in_the_middle_of_scripts(agents, mode):
    first = """
        await tools.writeFile({file_path: "/early", content: "kept"});
        [await tools.count(), await tools.count(),
         (await tools.readFile({file_path: "/early"})).includes("kept")]
    """
    second = "[await tools.count(), await task({description: 'x'}), await tools.count()]"
    prompt = doing(["eval", {"code": first}], ["nap", {"ms": 300}], ["eval", {"code": second}])
    async with agents() as temporal:
        handle = await temporal.start(Chat, [prompt], {"after": 1, "arguments": {"mode": mode}}, [])
        result = await handle.result()
        assert len(await temporal.histories(handle)) >= 6
        assert await temporal.scheduled(handle) == {"invoke_model": 3, "invoke_tool": 5}
        await temporal.replay(handle)
    replies = ["<result>[1, 2, true]</result>", "300", '<result>[3, "answer to x", 4]</result>']
    assert result["answers"] == [SEPARATOR.join(replies)] and result["files"] == {"/early": "kept"}
    assert len(set(shop.ran("count"))) == 4


async def test_a_paused_subagent_with_an_interpreter_is_carried_and_forked(agents):
    inner = "const before = await tools.count(); [before, await tools.gated({n: 4}).catch(() => 'held')]"
    code = f"await task({{description: {json.dumps(inner)}, subagentType: 'coder'}})"
    code += ".then(text => text.slice(8, text.indexOf('</result>')))"
    async with agents() as temporal:
        parent = await temporal.start(Chat, [code], {**GATED, "coder": True, "after": 1}, [])
        [call] = await pending(parent)
        request = {"id": f"{parent.id}-no", "decisions": {"reject": [call["id"]]}}
        child = temporal.client.get_workflow_handle(await parent.execute_update("forkpoint.fork", request))
        assert await answers(child) == ['<result>[1, "held"]</result>']
        await decide(parent, approve=[call["id"]])
        assert await answers(parent) == ["<result>[1, 40]</result>"]
        await temporal.replay(child)
    assert len(shop.ran("count")) == 1 and len(desk.requests) == 2 + 2 * 2


async def test_forks_with_hints_are_workflows_of_their_own(agents):
    prompts = [
        "let total = await tools.count(); await tools.writeFile({file_path: '/shared', content: 'trunk'})",
        """
        const mine = crypto.randomUUID();
        await tools.writeFile({file_path: "/mine", content: mine});
        await tools.count();
        ++total
        """,
    ]
    hints = {"cheap": "Hint: be cheap", "fast": "Hint: be fast", "plain": None}
    async with agents() as temporal:
        parent = await temporal.start(Chat, prompts, {"hints": hints}, [])
        results = await parent.result()
        cheap = temporal.client.get_workflow_handle(f"{parent.id}-cheap")
        await temporal.replay(parent)
        await temporal.replay(cheap)
    for name, hint in hints.items():
        assert results[name]["answers"][1] == f"<result>2</result> {hint or ''}".strip()
        assert results[name]["files"]["/shared"] == "trunk"
    assert len({each["files"]["/mine"] for each in results.values()}) == 3
    assert len(set(shop.ran("count"))) == 4


async def test_a_hint_keeps_its_place_across_continue_as_new(agents):
    async with agents() as temporal:
        options = {"hints": {"one": "Hint: stay"}, "after": 1}
        results = await temporal.execute(Chat, ["say hello", "await tools.count()"], options, [])
    assert results["one"]["answers"][1] == "<result>1</result> Hint: stay"
    assert [[each.text for each in request].index("Hint: stay") for request in desk.requests[1:]] == [4, 4]


async def test_a_running_script_is_forked_with_a_hint_and_repeats_nothing(agents):
    async with agents() as temporal:
        parent = await temporal.start(
            Chat, ["await tools.nap({ms: 1000}) + await tools.nap({ms: 1})"], {}, []
        )
        await until(lambda: shop.ran("wait"))
        child = await parent.execute_update("forkpoint.fork", {"id": f"{parent.id}-b", "hint": "Hint: b"})
        assert await answers(parent) == ["<result>1001</result>"]
        assert await answers(temporal.client.get_workflow_handle(child)) == ["<result>1001</result> Hint: b"]
        await temporal.replay(parent)
    assert shop.ran("wait") == [1000, 1, 1]


@pytest.mark.parametrize("after", [None, 1])
async def test_an_approval_of_the_models_own_call_counts_once(agents, after):
    async with agents() as temporal:
        prompts = [doing(["gated", {"n": 1}]), doing(["ask", {"question": "More?"}])]
        parent = await temporal.start(Chat, prompts, {**GATED, "audit": True, "after": after}, [])
        await pending(parent)
        await decide(parent, approve=["1"])
        child = await parent.execute_update("forkpoint.fork", {"id": f"{parent.id}-b"})
        for handle in (parent, temporal.client.get_workflow_handle(child)):
            assert [call["tool"] for call in await pending(handle)] == ["interrupt"]
    assert shop.ran("gated") == [1]


async def test_a_fork_asks_again_about_a_batch_that_is_approved_in_part(agents):
    tasks = [doing(["gated", {"n": 1}]), doing(["gated", {"n": 2}], ["gated", {"n": 3}])]
    code = f"await Promise.all({json.dumps(tasks)}.map(description => task({{description}})))"
    async with agents() as temporal:
        parent = await temporal.start(Chat, [code], GATED, [])
        _, two, three = await pending(parent)
        await decide(parent, approve=["1", two["id"]])
        await until(lambda: shop.ran("gated"))
        child = await parent.execute_update("forkpoint.fork", {"id": f"{parent.id}-b"})
        assert await pending(temporal.client.get_workflow_handle(child)) == [two, three]
        assert await pending(parent) == [three]


async def test_a_store_that_would_be_lost_is_refused(agents):
    async with agents() as temporal:
        with pytest.raises(WorkflowFailureError) as failure:
            await temporal.execute(Chat, ["1"], {"store": True}, [])
    assert "InMemoryStore" in failure.value.cause.message


async def test_no_fork_while_an_approved_script_waits_for_another(agents):
    prompt = doing(["eval", {"code": "await branch([1, 2])"}], ["eval", {"code": "await tools.count()"}])
    async with agents() as temporal:
        parent = await temporal.start(Chat, [prompt], {"interrupt_on": {"eval": True}}, [])
        await decide(parent, approve=[call["id"] for call in await pending(parent)])
        [offer] = await pending(parent)
        assert "counts once" in await refusal(parent, "forkpoint.fork", {"id": f"{parent.id}-b"})
        await decide(parent, results={offer["id"]: 2})
        assert await answers(parent) == [f"<result>2</result>{SEPARATOR}<result>1</result>"]


async def test_the_models_own_call_to_a_guarded_tool_is_tried_once(agents):
    async with agents() as temporal:
        handle = await temporal.start(Chat, [doing(["failing", {}])], {"interrupt_on": {"failing": True}}, [])
        await pending(handle)
        await decide(handle, approve=["1"])
        with pytest.raises(WorkflowFailureError) as failure:
            await handle.result()
    assert "the database is down" in failure.value.cause.cause.message and len(shop.ran("failing")) == 1


async def test_a_fork_does_not_wait_for_the_model(agents):
    async with agents() as temporal:
        parent = await temporal.start(Chat, ["say it slowly"], {}, [])
        await until(lambda: shop.ran("thinking"))
        child = await parent.execute_update("forkpoint.fork", {"id": f"{parent.id}-b", "hint": "Hint: b"})
        assert await answers(temporal.client.get_workflow_handle(child)) == [
            "answer to say it slowly Hint: b"
        ]
        assert await answers(parent) == ["answer to say it slowly"]
        await temporal.replay(parent)


async def test_subagents_that_wait_together_keep_their_ids_at_every_replay(agents):
    code = """
        const ask = (...ns) => "do " + JSON.stringify(ns.map(n => ["gated", {n}]));
        const all = [ask(1), ask(1), ask(2, 3)].map(description => task({description}));
        (await Promise.all(all))
            .map(text => text.includes("rejected") ? "no" : text.split("\\n---\\n").join())
    """
    async with agents(max_cached_workflows=0) as temporal:
        handle = await temporal.start(Chat, [code], GATED, [])
        calls = await pending(handle)
        assert [call["args"]["n"] for call in calls] == [1, 1, 2, 3] and await pending(handle) == calls
        await decide(handle, reject=["2"], approve=["1", "3", "4"])
        assert await answers(handle) == ['<result>["10", "no", "20,30"]</result>']
    assert sorted(shop.ran("gated")) == [1, 2, 3] and len(desk.requests) == 8


async def test_a_whole_file_from_a_workers_disk(client, tmp_path):
    disk = {"disk": lambda: FilesystemBackend(root_dir=tmp_path, virtual_mode=True)}
    code = """const file_path = "/long", content = "é\\r\\n".repeat(300);
        await tools.writeFile({file_path, content});
        const same = await tools.readFile({file_path, whole: true}) === content;
        await tools.readFile({file_path}); same"""
    async with deployed(client, [Chat], plugin=desk.plugin(backends=disk)) as temporal:
        [reply] = (await temporal.execute(Chat, [code], {"disk": True}, []))["answers"]
    assert reply.startswith("<result>true</result>\n<note>read_file gave only lines 1-100 of 300")


async def test_forks_that_cannot_work_are_refused(agents):
    async with agents() as temporal:
        prompt = doing(["ask", {"question": "?"}])
        stock = await temporal.start(Chat, [prompt], {"kind": "stock"}, [])
        disk = await temporal.start(Chat, [prompt], {"disk": True}, [])
        assert "ignore a hint" in await refusal(stock, "forkpoint.fork", {"id": "x", "hint": "be brief"})
        assert "only a script's workflow can be staged" in await refusal(
            stock, "forkpoint.fork", {"id": "x", "effects": "stage"}
        )
        assert "must be a string" in await refusal(disk, "forkpoint.fork", {"id": "x", "hint": 5})
        assert "shared_files=True" in await refusal(disk, "forkpoint.fork", {"id": "x"})
        sharing = await temporal.start(Chat, [prompt], {"disk": True, "shared_files": True}, [])
        assert await sharing.execute_update("forkpoint.fork", {"id": f"{sharing.id}-x"}) == f"{sharing.id}-x"


async def test_a_large_state_fails_with_its_size_unless_there_is_external_storage(agents, tmp_path):
    arguments = [LARGE_HEAP, "noise.at(-1) === last"], {"between": True}, []
    async with agents() as temporal:
        with pytest.raises(WorkflowFailureError) as failure:
            await temporal.execute(Chat, *arguments)
    assert "agent is 2," in failure.value.cause.message and "external_storage" in failure.value.cause.message
    async with agents(storage=tmp_path) as temporal:
        assert (await temporal.execute(Chat, *arguments))["answers"][1] == "<result>true</result>"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"config": {"recursion_limit": 2}}, "Recursion limit of 2"),
        ({"model_calls": 1}, "run limit (1/1)"),
        ({"prompt_size": 2_200_000}, "The request to the model is 2,2"),
    ],
)
async def test_what_no_retry_can_cure_fails_the_workflow(agents, options, words):
    async with agents(seconds=30) as temporal:
        for arguments in ((Chat, ["1"], options, []), (Ask, ["1"], options)):
            with pytest.raises(WorkflowFailureError) as failure:
                await temporal.execute(*arguments)
            assert words in failure.value.cause.message


@pytest.mark.parametrize("prompt", ["await tools.wire({amount: 9})", doing(["wire", {"amount": 9}])])
async def test_a_tools_own_options_hold_behind_tool_as_activity(agents, prompt):
    async with agents(seconds=30) as temporal:
        handle = await temporal.start(Chat, [prompt], {"more_tools": True}, [])
        [call] = await pending(handle)
        assert call["args"] == {"amount": 9} and not shop.ran("wire")
        await decide(handle, approve=[call["id"]], by="a reviewer")
        assert "true" in (await answers(handle))[0]
        await temporal.replay(handle)
    assert shop.ran("wire") == [9]


async def test_a_plan_is_one_pending_decision_which_outlasts_continue_as_new(agents):
    code = "let sum = 0; for (const n of [1, 2, 3]) sum += await tools.gated({n}).catch(() => 0); sum"
    async with agents() as temporal:
        handle = await temporal.start(
            Chat, [code], GATED | {"arguments": {"approvals": "plan"}, "after": 12}, []
        )
        [whole] = await pending(handle)
        _, two, three = (call["id"] for call in whole["args"]["calls"])
        assert whole["reason"] == "plan" and not shop.ran("gated")
        assert "not 'drop'" in await refusal(
            handle, "forkpoint.decide", {"edit": {whole["id"]: {"drop": [two]}}}
        )
        await decide(handle, edit={whole["id"]: {"reject": [two], "edit": {three: {"n": 30}}}})
        [amended] = await pending(handle)
        assert [call["args"]["n"] for call in amended["args"]["calls"]] == [1, 30]
        assert "already been decided" in await refusal(handle, "forkpoint.decide", {"approve": [whole["id"]]})
        await decide(handle, approve=[amended["id"]], by="finance")
        [answer] = await answers(handle)
        assert len(await temporal.histories(handle)) > 1
        await temporal.replay(handle)
    assert answer.startswith("<result>310</result>") and "finance" in answer and shop.ran("gated") == [1, 30]


async def test_a_model_repairs_its_script_after_continue_as_new(agents):
    code = "for (const value of [1, 2, 3]) {{ await tools.same({{value}}); if (value === {}) null.x }} 'sent'"
    prompts = [code.format(2), doing(["eval", {"code": code.format(0), "repair": True}])]
    async with agents() as temporal:
        failed, repaired = (await temporal.execute(Chat, prompts, {"between": True}, []))["answers"]
    assert "same (2)" in failed and repaired.startswith("<result>sent</result>")
    assert shop.ran("same") == [1, 2, 3]

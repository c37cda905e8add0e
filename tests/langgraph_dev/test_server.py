"""Under `langgraph dev`, which raises BlockingError for any blocking call on its event loop."""

import pytest

from tests.sandbox.support import require_isolation

APPROVE = {"resume": {"type": "approve"}}


def new_thread(client):
    return client.threads.create()["thread_id"]


def say(client, thread, text, graph="agent", **options):
    input = text and {"messages": [{"role": "user", "content": text}]}
    state = client.runs.wait(thread, graph, input=input, **options)
    return state.get("__interrupt__") or state["messages"][-1]["content"]


def fork(client, thread, graph="agent"):
    branches = client.runs.wait(None, "forker", input={"graph": graph, "thread": thread})["reply"]
    return [client.threads.create(thread_id=id, graph_id=graph)["thread_id"] for id in branches.values()]


def test_an_interpreter_with_a_store_in_a_node_and_in_a_tool(client):
    assert client.runs.wait(None, "script", input={"code": "let n = 20"})["reply"].startswith("<result>")
    assert (
        say(client, new_thread(client), "await tools.whose(); n + 1", "calculator") == "<result>21</result>"
    )


@pytest.mark.parametrize(
    ("order", "copy"),
    [
        (1, lambda client, id: client.threads.copy(id)["thread_id"]),
        (2, lambda client, id: fork(client, id)[0]),
    ],
    ids=["threads.copy", "fork_agent"],
)
def test_a_copy_of_a_paused_script_has_its_variables_and_its_own_approval(client, order, copy):
    parent = new_thread(client)
    say(client, parent, "const origin = await tools.whose()")
    [question] = say(client, parent, f"[await tools.refund({{order: {order}}}), origin].join(' in ')")
    assert question["value"]["args"] == {"order": order}
    child = copy(client, parent)
    assert (
        say(client, parent, None, command=APPROVE)
        == f"<result>refund 1 of order {order} in {parent}</result>"
    )
    assert (
        say(client, child, None, command=APPROVE) == f"<result>refund 2 of order {order} in {parent}</result>"
    )
    assert say(client, child, "origin === await tools.whose()") == "<result>false</result>"


def test_a_sandbox_calls_tools_and_is_forked(client):
    require_isolation()
    parent = new_thread(client)
    assert "succeeded" in say(client, parent, "tool_call whose '{}' > owner", "shell")
    first, second = fork(client, parent, "shell")
    assert say(client, first, "echo ' and a' >> owner; cat owner", "shell").startswith(f"{parent} and a")
    assert say(client, second, "cat owner", "shell").split("\n")[0] == parent

"""A crash at every write of one conversation, made by giving a new agent only the writes before it."""

import copy
from collections import Counter
from types import SimpleNamespace

from langgraph.checkpoint.memory import InMemorySaver

from tests.langchain.agents import APPROVE, deep_agent, resume
from tests.langchain.scripted import SEPARATOR, answer, asking, thread

SCRIPTS = [
    """let v = await tools.stamp({n: 1});
    await tools.writeFile({file_path: "/a", content: "a"});
    v += +await task({description: "call stamp 2"});
    v += await tools.gated({n: 1}); v""",
    "v + await tools.gated({n: 2})",
]


class Recording(InMemorySaver):
    def __init__(self, events):
        super().__init__()
        self.events = events

    def put(self, config, *rest):
        self._note("put", config, rest)
        return super().put(config, *rest)

    def put_writes(self, config, *rest):
        self._note("put_writes", config, rest)
        return super().put_writes(config, *rest)

    def _note(self, method, config, rest):
        address = {
            key: config["configurable"].get(key) for key in ("thread_id", "checkpoint_ns", "checkpoint_id")
        }
        self.events.append((method, {"configurable": address}, *copy.deepcopy(rest)))


async def finish(agent, output, events):
    while questions := output.get("__interrupt__"):
        [question] = questions
        n = question.value["args"]["n"]
        if question.value["type"] == "uncertain_call" and ("ran", "gated", n) in events:
            output = await resume(agent, {"type": "respond", "message": 10 * n})
        elif question.value["type"] == "uncertain_call":
            output = await resume(agent, {"type": "retry"})
        else:
            events.append(("approved", n))
            output = await resume(agent, APPROVE)
    results = [reply.splitlines()[0] for reply in answer(output).split(SEPARATOR)]
    assert results == ["<result>13</result>", "<result>33</result>"]
    assert (list(output["files"]), len(output["messages"])) == (["/a"], 5)


def agent_on(saver, events):
    return deep_agent(saver, SimpleNamespace(append=lambda call: events.append(("ran", *call))))


async def test_a_crash_at_any_write_repeats_at_most_the_call_that_was_running():
    whole = []
    agent = agent_on(Recording(whole), whole)
    await finish(agent, await agent.ainvoke(asking(*SCRIPTS), thread()), whole)
    writes = [index for index, event in enumerate(whole) if event[0].startswith("put")]
    assert len(writes) > 40

    for cut in writes[1:]:
        events, saver = whole[:cut], InMemorySaver()
        for method, *arguments in events:
            if method.startswith("put"):
                getattr(saver, method)(*copy.deepcopy(arguments))
        agent = agent_on(saver, events)
        begun = await saver.aget_tuple(thread())
        await finish(agent, await agent.ainvoke(None if begun else asking(*SCRIPTS), thread()), events)

        counts = Counter(event[1:] for event in events if event[0] == "ran")
        last = next((event[1:] for event in reversed(whole[:cut]) if event[0] == "ran"), None)
        assert {call for call in counts if counts[call] > 1} <= {last}, cut
        for n in (1, 2):
            assert counts["gated", n] == 1, cut
            assert events.index(("approved", n)) < events.index(("ran", "gated", n)), cut

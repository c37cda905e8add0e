"""Backends whose files are not in the graph's state."""

import functools

import pytest
from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend
from deepagents.backends.protocol import BackendProtocol, WriteResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config

from forkpoint import UsageError
from forkpoint.langchain import explore, fork_agent
from tests.branching.rig import Rig, call, counting, hints, results, thread


def writing(messages):
    done = len(results(messages))
    return (
        call("write_file", file_path=f"/{done}{''.join(hints(messages))}", content="x")
        if done < 2
        else "done"
    )


class PerThread(BackendProtocol):
    def __init__(self):
        self.files = {}

    def write(self, file_path, content):
        self.files.setdefault(get_config()["configurable"]["thread_id"], set()).add(file_path)
        return WriteResult(path=file_path)

    async def fork_files(self, thread, into):
        self.files.update((each, set(self.files[thread])) for each in into)

    async def drop_files(self, thread):
        self.files.pop(thread, None)


@pytest.mark.parametrize("routed", [False, True])
async def test_files_that_cannot_be_forked_are_not_shared_silently(tmp_path, routed):
    disk = FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
    backend = CompositeBackend(StateBackend(), {"/disk/": disk}) if routed else disk
    rig = Rig(InMemorySaver(), writing, deep=True, backend=backend)
    await rig.start(steps=1)
    with pytest.raises(UsageError, match=r"FilesystemBackend cannot be forked.*shared_files=True"):
        await fork_agent(rig.agent, thread(), ["a"])
    assert await rig.finish((await fork_agent(rig.agent, thread(), ["a"], shared_files=True))["a"]) == "done"


async def test_a_sub_agents_own_backend_is_not_shared_silently_either(tmp_path):
    disk = FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
    clerk = {
        "name": "clerk",
        "description": "",
        "runnable": Rig(None, writing, deep=True, backend=disk).agent,
    }
    rig = Rig(InMemorySaver(), counting(0), deep=True, subagents=[clerk])
    await rig.start()
    with pytest.raises(UsageError, match="FilesystemBackend cannot be forked"):
        await fork_agent(rig.agent, thread(), ["a"])


async def test_a_backend_that_can_fork_is_forked_adopted_and_dropped_with_the_conversation():
    backend = PerThread()
    rig = Rig(InMemorySaver(), writing, deep=True, backend=backend)
    await rig.start(steps=1)
    cut = (await rig.agent.aget_state(thread())).config
    found = await explore(rig.agent, cut, {"a": "a", "b": "b"})
    assert list(backend.files.values()) == [{"/0"}, {"/0", "/1a"}, {"/0", "/1b"}]

    await found.adopt("b")
    await found.drop()
    assert backend.files == {"parent": {"/0", "/1b"}}
    with pytest.raises(UsageError, match="only its present files"):
        await fork_agent(rig.agent, cut, ["late"])


async def test_an_agent_whose_middleware_cannot_be_found_is_not_forked():
    rig = Rig(InMemorySaver(), counting(0), deep=True)
    await rig.start()
    node = rig.agent.nodes["model"].bound
    node.afunc = functools.partial(node.afunc)  # as if LangChain had built the node in another way
    with pytest.raises(UsageError, match="cannot find this agent's middleware"):
        await fork_agent(rig.agent, thread(), ["child"])

"""On any checkpointer the guarantees hold, or the set-up is refused with the reason.

Valkey's saver talks to a real Redis server. DynamoDB's talks to moto, a local mock of that service, and
AgentCore's to a stand-in for the two requests that it makes.
"""

import collections
import os
import uuid

import boto3
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.shallow import AsyncShallowPostgresSaver
from langgraph_checkpoint_aws import AgentCoreMemorySaver, DeferredCheckpointSaver, DynamoDBSaver
from moto.server import ThreadedMotoServer

from forkpoint import UsageError
from forkpoint.langchain import CodeInterpreterMiddleware, erase_thread, fork_agent
from tests.langchain.agents import APPROVE, deep_agent, plain_agent, resume
from tests.langchain.checkpointers import new_address, open_checkpointer
from tests.langchain.processes import Processes
from tests.langchain.scripted import ScriptedModel, answer, asking, run, thread


@pytest.fixture(scope="module")
def aws():
    """The arguments that keep a client to a mock on this machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        patch.delenv("AWS_PROFILE", raising=False)
        patch.setenv("no_proxy", "127.0.0.1")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        yield {"region_name": "us-east-1", "endpoint_url": "http://{}:{}".format(*server.get_host_and_port())}
        server.stop()


@pytest.fixture
def dynamodb(aws):
    table = uuid.uuid4().hex
    boto3.client("dynamodb", **aws).create_table(
        TableName=table,
        KeySchema=[{"AttributeName": "PK", "KeyType": "HASH"}, {"AttributeName": "SK", "KeyType": "RANGE"}],
        AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in ("PK", "SK")],
        BillingMode="PAY_PER_REQUEST",
    )
    return lambda **options: DynamoDBSaver(table, **aws, **options)


async def assert_refused(saver, reason, config=None, **options):
    model = ScriptedModel()
    with pytest.raises(UsageError, match=reason):
        await run(plain_agent(saver, [], model=model, **options), "await tools.stamp()", config=config)
    assert model.requests == []


def test_valkey_carries_on_after_a_kill(request, tmp_path):
    processes = Processes(new_address("valkey", request), tmp_path)
    code = "let v = 0; for (let n = 0; n < 20; n++) v += await tools.stamp({n}); v"
    processes.crash(asking(code), at=("stamp", 12))
    assert answer(processes.invoke(None)) == "<result>190</result>"
    assert processes.repeated() == {("stamp", 12)}


async def test_valkey_cannot_be_forked_and_the_parent_goes_on(request):
    async with open_checkpointer(new_address("valkey", request)) as saver:
        agent = deep_agent(saver, ran := [])
        await agent.ainvoke(asking("await tools.stamp(); await tools.gated({n: 1})"), thread())
        with pytest.raises(UsageError, match="cannot be forked: listing a thread leaves out"):
            await fork_agent(agent, thread(), ["branch"])
        assert answer(await resume(deep_agent(saver, ran), APPROVE)) == "<result>10</result>"
        assert ran == [("stamp", 0), ("gated", 1)]


async def test_expiry_is_refused_unless_variables_end_with_the_turn(request, dynamodb):
    await assert_refused(dynamodb(consistent_read=True, ttl_seconds=3600), "lets rows expire")
    async with open_checkpointer(new_address("valkey", request)) as saver:
        saver.ttl = 3600
        await assert_refused(saver, r"lets rows expire \(ttl=3600\)")
        agent = plain_agent(saver, [], mode="turn")
        assert await run(agent, "await tools.stamp({n: 1})", config=thread("other")) == "<result>1</result>"


async def test_dynamodb_keeps_results_past_its_item_limit_and_forks_them(dynamodb):
    ran = []

    @tool
    def fetch(size: int) -> str:
        """Returns a large text."""
        ran.append(size)
        return "x" * size

    @tool
    def gated() -> int:
        """Needs approval."""
        return 1

    def worker():
        guard = HumanInTheLoopMiddleware({"gated": True}, interrupt_mode="per_call")
        middleware = [CodeInterpreterMiddleware(ptc=["fetch", "gated"]), guard]
        saver = dynamodb(consistent_read=True)
        return create_agent(ScriptedModel(), [fetch, gated], middleware=middleware, checkpointer=saver)

    await run(worker(), "let v = await tools.fetch({size: 250000}) + await tools.fetch({size: 250001}); 0")
    code = "(await tools.fetch({size: 410000})).length + await tools.gated() + v.length"
    await worker().ainvoke(asking(code), thread())
    forks = await fork_agent(worker(), thread(), ["branch"])
    for config in (thread(), forks["branch"]):
        assert answer(await resume(worker(), APPROVE, config)) == "<result>910002</result>"
    assert ran == [250000, 250001, 410000]


async def test_dynamodb_keeps_nothing_of_an_erased_thread(dynamodb, aws):
    await run(agent := plain_agent(dynamodb(consistent_read=True), []), "1")
    await fork_agent(agent, thread(), ["branch"])
    assert len((await erase_thread(agent, thread())).erased) == 2
    assert boto3.client("dynamodb", **aws).scan(TableName=agent.checkpointer.table_name)["Items"] == []


async def test_dynamodb_must_read_what_it_wrote(dynamodb):
    await assert_refused(dynamodb(), "consistent_read=True")


async def test_agentcore_gets_its_actor_and_is_refused_for_keeping_both_writes(aws):
    sessions = collections.defaultdict(list)

    class Events:
        def create_event(self, actorId, sessionId, payload, **_):
            sessions[actorId, sessionId].insert(0, {"payload": payload})

        def list_events(self, actorId, sessionId, **_):
            return {"events": sessions[actorId, sessionId]}

    saver = AgentCoreMemorySaver("memory", **aws)
    saver.checkpoint_event_client.client = Events()
    await assert_refused(saver, "keeps both", {"configurable": {"thread_id": "main", "actor_id": "tenant"}})
    assert {actor for actor, _ in sessions} == {"tenant"}


async def test_a_saver_that_needs_a_key_of_the_config_gets_it():
    class Tenanted(InMemorySaver):
        def get_tuple(self, config):
            assert config["configurable"]["actor_id"] == "tenant"
            return super().get_tuple(config)

        def put(self, config, *arguments):
            assert config["configurable"]["actor_id"] == "tenant"
            stored = super().put(config, *arguments)
            return {"configurable": {**stored["configurable"], "actor_id": "tenant"}}

    saver, config = Tenanted(), {"configurable": {"thread_id": "main", "actor_id": "tenant"}}
    await run(plain_agent(saver, []), "let v = await tools.stamp({n: 3})", config=config)
    assert await run(plain_agent(saver, []), "v", config=config) == "<result>3</result>"


async def test_a_saver_whose_last_write_wins_is_refused():
    class Overwriting(InMemorySaver):
        """As langgraph-checkpoint-redis does, whose server needs modules that Debian's lacks."""

        def put_writes(self, config, writes, task_id, task_path=""):
            where = config["configurable"]
            key = where["thread_id"], where["checkpoint_ns"], where["checkpoint_id"]
            self.writes[key].pop((task_id, 0), None)
            super().put_writes(config, writes, task_id, task_path)

    await assert_refused(Overwriting(), "lets the second replace the first")
    with pytest.raises(UsageError, match="lets the second replace the first"):
        plain_agent(Overwriting(), []).invoke(asking("1"), thread())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_a_saver_that_keeps_only_the_latest_checkpoint_is_refused(request):
    async with AsyncShallowPostgresSaver.from_conn_string(new_address("postgres", request)) as saver:
        await saver.setup()
        await assert_refused(saver, "does not keep a checkpoint once a later one is put")


async def test_a_saver_that_stores_nothing_until_the_end_is_refused():
    await assert_refused(DeferredCheckpointSaver(InMemorySaver()), "cannot keep a script's journal")

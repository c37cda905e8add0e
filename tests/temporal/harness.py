"""A worker in this process, and ways to look at what its workflows did."""

import asyncio
import contextlib
import uuid
from collections import Counter
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.common import RetryPolicy
from temporalio.converter import DataConverter, ExternalStorage
from temporalio.worker import Interceptor, Replayer, Worker, WorkflowInboundInterceptor

from forkpoint.temporal import ForkpointPlugin
from forkpoint.temporal.wire.storage import FolderDriver
from tests.needs import missing
from tests.temporal import script_workflows, server, shop

QUICK = {
    "retry_policy": RetryPolicy(maximum_attempts=3, initial_interval=timedelta(milliseconds=10)),
    "heartbeat_timeout": timedelta(seconds=2),
}


@contextlib.asynccontextmanager
async def required_server(arguments=server.UNTHROTTLED):
    """Yields the address, or skips a test that can get no server."""
    async with contextlib.AsyncExitStack() as stack:
        try:
            address = await stack.enter_async_context(server.dev_server(arguments))
        except RuntimeError as error:
            missing(f"No Temporal server. Put `temporal` or `micromamba` on PATH.\n{error}")
        yield address


def server_address(arguments):
    """The body of a fixture."""
    with asyncio.Runner() as runner:
        serving = required_server(arguments)
        yield runner.run(serving.__aenter__())
        runner.run(serving.__aexit__(None, None, None))


class Deployment:
    def __init__(self, client, workflows, queue):
        self.client, self.workflows, self.queue = client, workflows, queue

    async def start(self, workflow, *args):
        name = getattr(workflow, "__name__", workflow)
        return await self.client.start_workflow(name, args=args, id=uuid.uuid4().hex, task_queue=self.queue)

    async def execute(self, workflow, *args):
        """Also checks that every history replays, and comes to the same result."""
        handle = await self.start(workflow, *args)
        result = await handle.result()
        assert (await self.replay(handle))["result"] == result
        return result

    async def histories(self, handle):
        """One for each continue-as-new, and the last."""
        found, run_id = [], None
        while run_id != "":
            history = await self.client.get_workflow_handle(handle.id, run_id=run_id).fetch_history()
            found.insert(0, history)
            run_id = history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        return found

    async def scheduled(self, handle):
        events = [event for history in await self.histories(handle) for event in history.events]
        names = [event.activity_task_scheduled_event_attributes.activity_type.name for event in events]
        return Counter(name.rpartition(".")[2] for name in names if name)

    async def replay(self, handle):
        histories = await self.histories(handle)
        return await replay(histories, self.workflows, data_converter=self.client.data_converter)


class Witness(Interceptor):
    def __init__(self):
        self.seen = {}

    def workflow_interceptor_class(self, input):
        seen = self.seen

        def look():
            if pending := workflow.get_query_handler("forkpoint.pending"):
                seen["pending"] = pending()
            return False

        class Inbound(WorkflowInboundInterceptor):
            async def execute_workflow(self, input):
                self.looking = asyncio.ensure_future(workflow.wait_condition(look))
                seen["result"] = await super().execute_workflow(input)
                return seen["result"]

        return Inbound


async def replay(histories, workflows, **options):
    """Returns the `result` that the replay came to, and what was `pending`. Temporal compares neither."""

    async def each():
        for history in histories:
            yield history

    witness, plugin = Witness(), ForkpointPlugin(tools=[])
    replayer = Replayer(workflows=workflows, plugins=[plugin], interceptors=[witness], **options)
    await replayer.replay_workflows(each())
    return witness.seen


@contextlib.asynccontextmanager
async def deployed(
    client,
    workflows=script_workflows.WORKFLOWS,
    *,
    plugin=None,
    storage=None,
    codec=None,
    queue=None,
    seconds=80,
    **options,
):
    external = storage and ExternalStorage(drivers=[FolderDriver(storage)])
    config = client.config() | {
        "plugins": [plugin or ForkpointPlugin()],
        "data_converter": DataConverter(external_storage=external, payload_codec=codec),
    }
    client, queue = Client(**config), queue or uuid.uuid4().hex
    async with Worker(client, task_queue=queue, workflows=workflows, activities=shop.ACTIVITIES, **options):
        async with asyncio.timeout(seconds):  # pytest-timeout would leave the worker running
            yield Deployment(client, workflows, queue)


async def until(look, seconds=60):
    """The first true value of a sync or async function."""
    async with asyncio.timeout(seconds):
        while True:
            found = look()
            if found := await found if asyncio.iscoroutine(found) else found:
                return found
            await asyncio.sleep(0.03)


async def pending(handle):
    return await until(lambda: handle.query("forkpoint.pending"))


async def refusal(handle, name, argument):
    with pytest.raises(WorkflowUpdateFailedError) as failure:
        await handle.execute_update(name, argument)
    return failure.value.cause.message


def count(history, kind):
    return sum(event.HasField(f"{kind}_event_attributes") for event in history.events)


def is_idle(history):
    return count(history, "workflow_task_scheduled") == count(history, "workflow_task_completed")

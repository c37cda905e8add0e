"""Committed histories replay, and come to what they came to. `python -m tests.temporal.record` makes them.

Temporal compares only the kinds of commands, so these also look at the result, or at what is pending.
"""

import asyncio
import json
import re

import pytest
from temporalio import worker, workflow
from temporalio.client import WorkflowHistory

from tests.temporal.harness import replay
from tests.temporal.record import STORED, WORKFLOWS

FILES = sorted(STORED.glob("*/*.json"))


class Witness(worker.Interceptor):
    def __init__(self):
        self.seen = {}

    def workflow_interceptor_class(self, input):
        seen = self.seen

        def look():
            if pending := workflow.get_query_handler("forkpoint.pending"):
                seen["pending"] = pending()
            return False

        class Inbound(worker.WorkflowInboundInterceptor):
            async def execute_workflow(self, input):
                self.looking = asyncio.ensure_future(workflow.wait_condition(look))
                seen["result"] = await super().execute_workflow(input)
                return seen["result"]

        return Inbound


def histories_in(recorded):
    return [WorkflowHistory.from_json(recorded["workflow_id"], each) for each in recorded["histories"]]


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
async def test_a_recorded_history_replays(path):
    recorded, witness = json.loads(text := path.read_text(encoding="utf-8")), Witness()
    await replay(histories_in(recorded), WORKFLOWS, interceptors=[witness])
    key = "pending" if "pending" in recorded else "result"
    assert witness.seen[key] == recorded[key]
    assert set(re.findall(r'"identity": "(.*)"', text)) <= {"recorder", "history-service"}


async def test_a_history_that_differs_is_refused():
    recorded = json.loads(max(STORED.glob("*/scripts.json")).read_text(encoding="utf-8"))
    [history] = histories_in(recorded)
    started = history.events[0].workflow_execution_started_event_attributes
    started.input.payloads[1].data = b'{"compute_seconds": 0.15}'
    with pytest.raises(workflow.NondeterminismError):
        await replay([history], WORKFLOWS)

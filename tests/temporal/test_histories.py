"""Committed histories replay, and come to what they came to. record.py adds those of a new release.

Temporal compares only the kinds of commands, so these also look at the result, or at what is pending.
"""

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory

from forkpoint.driver.world import warm
from tests.temporal import record
from tests.temporal.harness import replay

RECORDINGS = {
    f"{path.name.removesuffix('.tar.xz')}/{name}": recording
    for path in sorted(record.STORED.glob("*.tar.xz"))
    for name, recording in record.read(path).items()
}


@pytest.mark.parametrize("name", RECORDINGS)
async def test_a_recorded_history_replays(name):
    expected, histories = RECORDINGS[name]
    if "/python" in name:
        warm("python")
    seen = await replay(histories, record.WORKFLOWS)
    assert expected and {key: seen[key] for key in expected} == expected


async def test_a_history_that_differs_is_refused():
    _, [recorded] = RECORDINGS["0.1.0/scripts"]
    history = WorkflowHistory.from_json(recorded.workflow_id, recorded.to_json())
    started = history.events[0].workflow_execution_started_event_attributes
    started.input.payloads[1].data = b'{"compute_seconds": 0.15}'
    with pytest.raises(workflow.NondeterminismError):
        await replay([history], record.WORKFLOWS)


def test_a_recording_is_never_replaced(tmp_path):
    record.write(path := tmp_path / "1.0.tar.xz", {})
    with pytest.raises(FileExistsError):
        record.write(path, {})

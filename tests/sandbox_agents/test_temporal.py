"""A sandbox cannot be replayed, so a workflow may not use one."""

import pytest
from temporalio.client import WorkflowFailureError

from tests.sandbox_agents.workflows import UsesSandbox
from tests.temporal import desk, harness
from tests.temporal.conftest import address, client  # noqa: F401


async def test_a_workflow_is_refused_before_the_model_is_asked(client):  # noqa: F811
    async with harness.deployed(client, [UsesSandbox], plugin=desk.plugin()) as temporal:
        for how in ("agent", "execute", "aexecute"):
            handle = await temporal.start(UsesSandbox, how)
            with pytest.raises(WorkflowFailureError) as failure:
                await handle.result()
            assert "cannot be used in a Temporal workflow" in failure.value.cause.message
            assert not await temporal.scheduled(handle)

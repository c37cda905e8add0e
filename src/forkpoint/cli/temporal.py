"""The runs on a Temporal server, which `forkpoint worker` carries out, for the commands."""

import contextlib
from typing import Any

from forkpoint.cli.loading import ToolSources
from forkpoint.cli.terminal import say
from forkpoint.errors import UsageError
from forkpoint.temporal.client.runs import TemporalRuns


def temporal_runs(
    address: str, sources: ToolSources, **options: Any
) -> contextlib.AbstractAsyncContextManager[TemporalRuns]:
    if sources.ask:
        raise UsageError("On Temporal the worker has the tools. Give --ask to `forkpoint worker`.")
    if sources.read_only:
        raise UsageError("On Temporal the worker has the tools. Give --read-only to `forkpoint worker`.")
    if sources:
        say("On Temporal the tools are those of `forkpoint worker`, so the ones given here are not used.")
    return TemporalRuns.connect(address, say=say, **options)

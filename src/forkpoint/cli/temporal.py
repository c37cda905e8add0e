"""The runs on a Temporal server, which `forkpoint worker` carries out, for the commands."""

import contextlib

from forkpoint.cli.backend import Settings
from forkpoint.cli.terminal import say
from forkpoint.errors import UsageError
from forkpoint.temporal.client.runs import TemporalRuns


def temporal_runs(settings: Settings) -> contextlib.AbstractAsyncContextManager[TemporalRuns]:
    if settings.sources.ask:
        raise UsageError("On Temporal the worker has the tools. Give --ask to `forkpoint worker`.")
    if settings.sources.read_only:
        raise UsageError("On Temporal the worker has the tools. Give --read-only to `forkpoint worker`.")
    if settings.sources:
        say("On Temporal the tools are those of `forkpoint worker`, so the ones given here are not used.")
    return TemporalRuns.connect(settings.temporal, limits=settings.limits, watch=settings.watch, say=say)

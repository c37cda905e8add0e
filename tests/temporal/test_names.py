"""Clients, histories and workers of other releases know these names, so none may change."""

from temporalio import activity

from forkpoint.temporal.client import run as client
from forkpoint.temporal.wire.storage import FolderDriver
from forkpoint.temporal.workers import toolhost
from forkpoint.temporal.workflows import calls, jobs, runner, scripts, world


def test_the_names_that_go_over_the_wire():
    assert (runner.PENDING, scripts.JOURNAL, jobs.JOB) == (
        "forkpoint.pending",
        "forkpoint.journal",
        "forkpoint.job",
    )
    assert (runner.DECIDE, runner.FORK) == ("forkpoint.decide", "forkpoint.fork")
    assert (jobs.NAME, calls.HEADER, calls.ERROR_PREFIX) == (
        "forkpoint.script",
        "forkpoint-call",
        "forkpoint.",
    )
    assert [
        activity._Definition.must_from_callable(each).name for each in toolhost.ToolHost([]).activities
    ] == [
        "forkpoint.list_tools",
        "forkpoint.screen_call",
        "forkpoint.call_tool",
    ]
    assert (runner.PARENT_MEMO, client.FORKED_AT_MEMO, world._CLOCK_MEMO) == (
        "forkpoint_parent",
        "forkpoint_forked_at",
        "forkpoint_clock",
    )
    assert FolderDriver(".").name() == "forkpoint.folder-1"

"""The names that histories, clients and workers of other releases know. None may ever change."""

from collections.abc import Mapping
from typing import Any

# The workflow behind the command line, and its queries.
JOB_WORKFLOW = "forkpoint.script"
JOB = "forkpoint.job"

# The workflows that preview a script for a run that has ended, and that keep a note about a run.
PREVIEW_WORKFLOW, NOTE_WORKFLOW = "forkpoint.dry_run", "forkpoint.note"

# What a runner answers to.
PENDING, DECIDE, FORK = "forkpoint.pending", "forkpoint.decide", "forkpoint.fork"
PREVIEW, CLAIM = "forkpoint.preview", "forkpoint.claim"
JOURNAL, ENTRY = "forkpoint.journal", "forkpoint.entry"
STATE = "forkpoint.state"
"""The signal that brings its state to a fork that was started without it."""

# The activities in front of a worker's own tools.
LIST_TOOLS, SCREEN_CALL, CALL_TOOL = "forkpoint.list_tools", "forkpoint.screen_call", "forkpoint.call_tool"
CONTINUE_CALL = "forkpoint.continue_call"
REVERT_CALL, STAND_IN = "forkpoint.revert_call", "forkpoint.stand_in"

# The activities that every worker with the plugin has.
RECORD, REWRITE = "forkpoint.record", "forkpoint.rewrite"
SEND_STATE, AWAIT_FORK = "forkpoint.send_state", "forkpoint.await_fork"
SEND_CLAIM = "forkpoint.send_claim"

PARENT_MEMO, FORKED_AT_MEMO, CLOCK_MEMO = "forkpoint_parent", "forkpoint_forked_at", "forkpoint_clock"
LABELS_MEMO = "forkpoint_labels"
ANCESTORS_MEMO = "forkpoint_ancestors"
PREVIOUS_MEMO = "forkpoint_previous"
"""The run id of the workflow that had the script before."""
OFFER_MEMO = "forkpoint_offer"
"""On a branch that `--branches` made: it starts with the uid of the run whose offer it answers."""

CALL_HEADER = "forkpoint-call"
"""Tells an activity which tool it is, and which call it is serving, if any."""

LANGUAGE = "forkpoint-language"
"""In the metadata of a call's arguments: the language of the script, for the tool and its errors."""

ERROR_PREFIX = "forkpoint."
"""Starts the type of an ApplicationError that chooses the name of the script's error."""
UNSURE_PREFIX = "forkpoint-unsure."
"""The same, for a call that may have taken effect all the same."""

REVISION_2 = "forkpoint-revision-2"
"""The patch that marks a history in which forkpoint makes the commands that its first release did not."""


def labels_memo(labels: Mapping[str, str] | None) -> dict[str, Any]:
    return {LABELS_MEMO: dict(labels)} if labels else {}

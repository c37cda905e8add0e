"""Clients, histories and workers of other releases know these names, so none may change."""

from forkpoint.temporal.wire import names
from forkpoint.temporal.wire.storage import FolderDriver


def test_the_names_that_go_over_the_wire():
    known = {value for key, value in vars(names).items() if key.isupper()}
    dotted = "script job pending decide fork journal entry state list_tools screen_call call_tool revert_call"
    dotted += " stand_in record rewrite send_state await_fork"
    assert known >= {f"forkpoint.{name}" for name in dotted.split()}
    assert known >= {"forkpoint_parent", "forkpoint_forked_at", "forkpoint_clock"}
    assert known >= {"forkpoint_ancestors", "forkpoint_offer"}
    assert known >= {"forkpoint-call", "forkpoint.", "forkpoint-revision-2"}
    assert FolderDriver(".").name() == "forkpoint.folder-1"

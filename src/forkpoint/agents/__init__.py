"""The script tool for any agent loop, with no framework."""

from forkpoint.agents.replies import Reply
from forkpoint.agents.script_tool import ScriptTool
from forkpoint.driver.attachments import Attachment
from forkpoint.driver.events import CallEvent

__all__ = ["Attachment", "CallEvent", "Reply", "ScriptTool"]

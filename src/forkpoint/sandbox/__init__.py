"""A Linux sandbox whose programs call tools, and which forks while it runs.

From the top: `sandbox` is the public class, `live` an open sandbox, `execution` one command or script and
`calls` its way to the driver. `space` handles the processes, whose own code is in `inside`. `saving`
keeps a sandbox's files on disk.
"""

from forkpoint.sandbox.errors import SandboxError, SandboxUnavailableError
from forkpoint.sandbox.jobs import CommandResult
from forkpoint.sandbox.limits import SandboxLimits
from forkpoint.sandbox.sandbox import Sandbox, Snapshot

__all__ = ["CommandResult", "Sandbox", "SandboxError", "SandboxLimits", "SandboxUnavailableError", "Snapshot"]

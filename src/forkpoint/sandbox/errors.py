"""A sandbox's own failures. What a command or script does wrong is in its result instead."""

from forkpoint.errors import ForkpointError


class SandboxError(ForkpointError):
    """A sandbox could not be started, forked or reached."""


class SandboxUnavailableError(SandboxError):
    """This system cannot isolate a sandbox. The message says what to enable."""

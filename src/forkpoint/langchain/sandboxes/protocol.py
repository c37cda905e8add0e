"""What a sandbox must offer for its programs to call an agent's tools."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class InteractiveBackend(Protocol):
    """A Deep Agents sandbox backend that hears from a command while it runs.

    The backend only carries requests and output. Validation, approval, limits and the clock are
    `SandboxPtcMiddleware`'s. Both methods are called in the context of the agent's run, so
    `langgraph.config.get_config()` tells the thread.
    """

    async def run_interactive(
        self,
        command: str,
        *,
        call_tool: Callable[[str, str], Awaitable[Any]],
        on_output: Callable[[bytes], object],
    ) -> int:
        """Runs a shell command, for however long it takes, and returns its exit status.

        Cancelling this must end the command. It is awaited on an event loop of forkpoint's, since a
        command that waits for an approval outlives the agent's run.

        Args:
            call_tool: To await, any number at once, for each call that the command's programs make. It
                takes a tool's name and its input as JSON text, and returns a JSON value or raises
                RuntimeError with a message for the program.
            on_output: To call with each piece of what the command prints.
        """

    def files_id(self) -> str | None:
        """Names the files of the thread's sandbox, or is None if it has no sandbox. It must not block.

        A fork has the same name as its parent. Any other change tells the model that its files are gone.
        """

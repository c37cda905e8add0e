"""What the exit status of a command means."""

from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    ERROR = 1
    """The script failed."""
    BAD_INPUT = 2
    """The command could not do its job. Click uses this for a wrong option too."""
    PAUSED = 3
    INTERRUPTED = 130

    @classmethod
    def of(cls, status: str) -> "Exit":
        """For a `Result.status`."""
        return {"error": cls.ERROR, "paused": cls.PAUSED}.get(status, cls.DONE)

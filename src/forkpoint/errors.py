"""The exceptions that forkpoint raises. A script's own failure is not one: it is `Result.error`."""


class ForkpointError(Exception):
    """The base of every error that forkpoint raises on purpose."""


class UsageError(ForkpointError, ValueError):
    """An argument, a tool or a set-up that cannot work."""


class NotFoundError(ForkpointError, LookupError):
    """An unknown run, call, position or tool."""


class ConflictError(ForkpointError):
    """A request that the state of the run rules out, such as approving a call twice."""


class BusyError(ConflictError):
    """Another writer is advancing the run."""


class StoreError(ForkpointError):
    """A store or journal that is damaged, foreign, newer than this release, or cannot be written."""


class ReplayError(StoreError):
    """Replaying the journal did not do what the journal says."""


class MissingExtraError(ForkpointError, ImportError):
    """An optional part of forkpoint is not installed."""

    @classmethod
    def of(cls, extra: str, cause: ImportError) -> "MissingExtraError":
        return cls(
            f"This needs forkpoint's `{extra}` extra ({cause}). "
            f"In a clone of forkpoint, run: pip install '.[{extra}]'"
        )

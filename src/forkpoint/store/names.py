"""What a name and a label may be, and what every store says when it refuses one."""

from collections.abc import Iterable, Mapping

from forkpoint.errors import BusyError, ConflictError, NotFoundError, UsageError

MAX_NAME_CHARS = 200
MAX_LABELS = 32


def check_name(name: object) -> None:
    if not _is_name(name):
        raise UsageError(f"A run's name is 1 to {MAX_NAME_CHARS} printable characters, not {name!r:.80}.")


def check_labels(labels: object) -> None:
    if labels is None:
        return
    if not isinstance(labels, Mapping) or len(labels) > MAX_LABELS:
        raise UsageError(f"labels is a dict of up to {MAX_LABELS} strings, not {labels!r:.80}.")
    for key, value in labels.items():
        if not (_is_name(key) and (value == "" or _is_name(value))):
            raise UsageError(
                f"A label's key and value are strings of up to {MAX_NAME_CHARS} printable characters, "
                f"and the key is not empty. This one is {key!r:.80}: {value!r:.80}."
            )


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    """From `KEY=VALUE`, as a command or a query string has them."""
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"A label is written KEY=VALUE, as in tenant=acme, not {pair!r:.80}.")
        if labels.setdefault(key, value) != value:
            raise UsageError(f"The label {key!r:.80} was given two values, and a run has only one.")
    check_labels(labels)
    return labels


def require_labels(name: str, stored: Mapping[str, str], wanted: Mapping[str, str] | None) -> None:
    """A run that is opened for one tenant must not turn out to be another's."""
    for key, value in (wanted or {}).items():
        if stored.get(key) != value:
            raise ConflictError(
                f"The run {name!r} exists, and does not have the label {key}={value}. A run keeps the labels "
                "that it was made with. Leave the label out, or choose another name."
            )


def unknown(name: str, location: str | None) -> NotFoundError:
    return NotFoundError(f"There is no run named {name!r}{f' in {location}' if location else ''}.")


def deleted(name: str) -> NotFoundError:
    return NotFoundError(f"The run {name!r} has been deleted.")


def taken(name: str) -> ConflictError:
    return ConflictError(f"A run named {name!r} already exists. Choose another name, or delete it.")


def owned(name: str) -> BusyError:
    return BusyError(f"Another writer is advancing the run {name!r}. Wait for it to stop, or fork the run.")


def changed(name: str) -> ConflictError:
    return ConflictError(f"The run {name!r} has changed or been forked meanwhile, so it was not deleted.")


def overtaken() -> BusyError:
    return BusyError("Another writer has advanced this run, so this write was refused. Try again.")


def unknown_record(key: str) -> NotFoundError:
    return NotFoundError(f"There is no record of {key!r}.")


def owned_record(key: str) -> BusyError:
    return BusyError(f"Another process is working on {key!r}. Wait for it, or stop it.")


def _is_name(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= MAX_NAME_CHARS and text.isprintable()

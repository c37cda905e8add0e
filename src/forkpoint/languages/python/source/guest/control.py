"""The control block that `glue.wat` describes: the clocks, the random stream, and a copy of the output."""

import sys

_bytes: memoryview = vars(sys)["_control"]
_words, _longs = _bytes.cast("i"), _bytes.cast("q")
_HOST_TIME, _CLOCK, _SLEEP_END = 0, 4, 8
_RANDOM_STATE, _COPIED = 12, 21
_INBOX, _INBOX_BYTES = 128, 16384


def host_time() -> int:
    """In milliseconds. The script's own clock is ahead of it during a blocking sleep."""
    return _longs[_HOST_TIME]


def clock() -> int:
    """The script's time in milliseconds, without the tick that reading it through `time` causes."""
    return _longs[_CLOCK] // 1_000_000


def sleep(nanoseconds: int) -> None:
    _longs[_SLEEP_END] = _longs[_CLOCK] = _longs[_CLOCK] + nanoseconds


def sleep_end() -> int:
    """The host's time at which the latest blocking sleep is over, or 0."""
    return (end := _longs[_SLEEP_END]) and -(-end // 1_000_000)


def seed(words: list[int]) -> None:
    for index, word in enumerate(words, _RANDOM_STATE):
        _words[index] = word


def forget_output() -> None:
    _words[_COPIED] = 0


def copy_output(text: str) -> None:
    """A step that hits a limit never returns, so the host reads its first output from the inbox."""
    if (copied := _words[_COPIED]) < _INBOX_BYTES:
        data = text.encode("utf-8", "replace")[: _INBOX_BYTES - copied]
        _bytes[_INBOX + copied : _INBOX + copied + len(data)] = data
        _words[_COPIED] = copied + len(data)

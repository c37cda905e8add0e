"""The languages that every scenario runs in."""

import json5


class Script:
    """One script, with a text for each language, as in `Script(js="await tools.stamp({n: 1})")`."""

    def __init__(self, *, js, py=None):
        self._texts = {"javascript": js, "python": py}

    def text(self, language):
        assert self._texts[language] is not None, f"Write this script in {language}: {self._texts}"
        return self._texts[language]


def _read_javascript(text):
    try:
        return None if text == "undefined" else json5.loads(text)
    except ValueError:  # a string is printed without its quotes
        return text


READERS = {"javascript": _read_javascript}
"""For each language that the suite runs, a function from a printed result to its value."""

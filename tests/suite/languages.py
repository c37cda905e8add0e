"""The languages that every scenario runs in."""

import ast
import json
import textwrap

import json5


class Script:
    """One script, with a text for each language.

    For example: `Script(js="await tools.stamp({n: 1})", py="await tools.stamp(n=1)")`. A Python text of
    several lines may begin on a new line, and be indented like the test around it.
    """

    def __init__(self, *, js, py=None):
        self._texts = {"javascript": js, "python": py and textwrap.dedent(py).removeprefix("\n")}

    def text(self, language):
        assert self._texts[language] is not None, f"Write this script in {language}: {self._texts}"
        return self._texts[language]


def _read_javascript(text):
    try:
        return None if text == "undefined" else json5.loads(text)
    except ValueError:  # a string is printed without its quotes
        return text


def _read_python(text):
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))  # which makes lists of tuples
    except (ValueError, SyntaxError):  # a string is printed without its quotes
        return text


READERS = {"javascript": _read_javascript, "python": _read_python}
"""For each language that the suite runs, a function from a printed result to its value."""

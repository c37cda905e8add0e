"""Finds a runtime: by the name of its language for a new run, and by its id for a stored one."""

import importlib

from forkpoint.errors import StoreError, UsageError
from forkpoint.languages.javascript.notation import NOTATION as _JAVASCRIPT
from forkpoint.languages.protocol import Notation, Runtime
from forkpoint.languages.python.notation import NOTATION as _PYTHON
from forkpoint.languages.sources import sources
from forkpoint.languages.wasm.cache import progress_hooks
from forkpoint.languages.wasm.pages import state_of

__all__ = [
    "DEFAULT",
    "LANGUAGES",
    "check_language",
    "known",
    "language_of",
    "latest",
    "loaded",
    "notation",
    "progress_hooks",
    "runtime",
    "state_of",
]

DEFAULT = "javascript"
_NOTATIONS = {"javascript": _JAVASCRIPT, "python": _PYTHON}
LANGUAGES = tuple(_NOTATIONS)
"""Each is a package here, whose module `runtime` has a function `load`."""

loaded: dict[str, Runtime] = {}


def check_language(language: object) -> None:
    if language not in LANGUAGES:
        raise UsageError(f"language is {' or '.join(map(repr, LANGUAGES))}, not {language!r:.80}.")


def notation(language: str = DEFAULT) -> Notation:
    check_language(language)
    return _NOTATIONS[language]


def known(language: str = DEFAULT) -> list[str]:
    """The ids of a language's runtimes, oldest first."""
    check_language(language)
    return list(sources(language))


def latest(language: str = DEFAULT) -> str:
    """The id of the runtime for a new run."""
    return known(language)[-1]


def language_of(id: str) -> str:
    for language in LANGUAGES:
        if id in sources(language):
            return language
    raise StoreError(f"This journal needs the runtime {id!r}, which this release lacks. Upgrade forkpoint.")


def runtime(id: str) -> Runtime:
    """Loading one takes milliseconds, or seconds if its engine is not in the cache."""
    if id not in loaded:
        language = language_of(id)
        loaded[id] = importlib.import_module(f"{__package__}.{language}.runtime").load(sources(language)[id])
    return loaded[id]

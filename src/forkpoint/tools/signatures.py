"""A tool as a function of a language: what a model is shown."""

from typing import Any

from forkpoint.languages import registry
from forkpoint.languages.protocol import Function

Schema = dict[str, Any]


def signature(
    callee: str,
    arguments: Schema,
    returns: Schema | None,
    *,
    about: str = "",
    comments: bool = False,
    language: str = registry.DEFAULT,
) -> str:
    """With `comments`, it has the descriptions of the arguments."""
    function = Function(callee, arguments, returns, about)
    return registry.notation(language).declare([function], comments=comments)

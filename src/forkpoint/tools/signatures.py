"""A tool as a function of a language: what a model is shown."""

from forkpoint.languages import registry
from forkpoint.languages.protocol import Function
from forkpoint.tools.schemas import Schema, for_show

__all__ = ["Schema", "function", "signature"]


def function(
    callee: str, arguments: Schema, returns: Schema | None, about: str = "", *, descriptions: bool = True
) -> Function:
    """For a notation to declare. Without `descriptions`, fields keep only their defaults and limits."""
    accepted, returned = (for_show(each, descriptions=descriptions) for each in (arguments, returns))
    return Function(callee, accepted, returned, about)


def signature(
    callee: str,
    arguments: Schema,
    returns: Schema | None,
    *,
    about: str = "",
    comments: bool = False,
    language: str = registry.DEFAULT,
) -> str:
    """With `comments`, fields have their descriptions, defaults and limits."""
    declared = function(callee, arguments, returns, about)
    return registry.notation(language).declare([declared], comments=comments)

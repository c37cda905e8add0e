"""A parameter's annotation, as a type that pydantic can check."""

import collections.abc
import inspect
import sys
import types
import typing
from typing import Any


def checkable(annotation: Any, namespace: dict[str, Any]) -> Any:
    """`Any` for one that is absent, is not a type, or is named only for a type checker."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    try:
        return _adapt(typing.get_type_hints(holder, namespace, namespace, include_extras=True)["value"], {})
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


def _adapt(hint: Any, twins: dict[type, Any]) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if (origin or hint) is collections.abc.Iterable:
        # pydantic would check the items only as they are taken, and they could be taken only once.
        return types.GenericAlias(list, tuple(_adapt(each, twins) for each in arguments or [Any]))
    if sys.version_info < (3, 12) and typing.is_typeddict(hint):
        return twins.get(hint) or _twin(hint, twins)
    if isinstance(origin or hint, type) and typing.Protocol in (origin or hint).__bases__:
        return Any
    adapted = tuple(_adapt(each, twins) for each in arguments)
    if all(new is old for new, old in zip(adapted, arguments, strict=True)):
        return hint
    generic: Any = typing.Union if origin is types.UnionType else origin
    return generic[adapted if len(adapted) > 1 else adapted[0]]


def _twin(original: Any, twins: dict[type, Any]) -> Any:
    """Before Python 3.12, pydantic refuses the standard library's TypedDict."""
    import typing_extensions

    fields = {
        name: Any if name in original.__required_keys__ else typing.NotRequired[Any]
        for name in original.__annotations__
    }
    twin = twins[original] = typing.cast(Any, typing_extensions.TypedDict)(original.__name__, fields)
    # Filled in afterwards, because a field may refer to the class itself.
    for name, hint in typing.get_type_hints(original, include_extras=True).items():
        twin.__annotations__[name] = _adapt(hint, twins)
    return twin

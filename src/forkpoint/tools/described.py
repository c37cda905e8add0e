"""A tool that is described by a JSON Schema, as MCP servers and most frameworks describe theirs."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from forkpoint.tools.checking import check_values
from forkpoint.tools.names import Names
from forkpoint.tools.options import Options, Parameters, make_tool
from forkpoint.tools.schemas import tidy
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import Attempt, Tool


def schema_tool(
    name: str,
    schema: Schema,
    handler: Callable[[dict[str, Any], Attempt], Awaitable[Any]],
    *,
    description: str = "",
    returns: Schema | None = None,
    options: Options | None = None,
) -> Tool:
    """`handler` gets arguments that fit the schema, under the schema's own names."""
    return make_tool(name, description, SchemaParameters(schema, returns), handler, options or Options())


class SchemaParameters(Parameters):
    def __init__(self, schema: Schema, returns: Schema | None = None) -> None:
        self._schema, self._returns = schema, returns

    def schemas(self) -> tuple[Schema, Schema | None]:
        return self._schema, self._returns

    def own_names(self, args: dict[str, Any]) -> dict[str, Any]:
        return self._names.convert(args)

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        check_values(self._tidy, args)
        return args

    def defaults(self) -> dict[str, Any]:
        fields = self._schema.get("properties")
        listed = fields.items() if isinstance(fields, dict) else ()
        return {
            name: each["default"] for name, each in listed if isinstance(each, dict) and "default" in each
        }

    def known(self) -> set[str]:
        return set(self._tidy.get("properties", ()))

    # Made on first use: a server may have hundreds of tools that no script calls.

    @functools.cached_property
    def _tidy(self) -> Schema:
        return tidy(self._schema)

    @functools.cached_property
    def _names(self) -> Names:
        return Names(self._tidy)

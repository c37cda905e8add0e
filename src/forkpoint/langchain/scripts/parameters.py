"""A LangChain tool's arguments and result, in the terms of `forkpoint.tools`."""

import contextlib
import copy
import functools
import typing
from typing import Any

import pydantic
import pydantic.v1
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.utils.pydantic import get_fields, model_json_schema

from forkpoint.tools.annotations import checkable
from forkpoint.tools.described import SchemaParameters
from forkpoint.tools.models import accepted_schema, describe_problems, restored, returned_schema, shown_schema
from forkpoint.tools.names import Names
from forkpoint.tools.options import Parameters
from forkpoint.tools.schemas import tidy
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import BadArguments

_INVALID = (pydantic.ValidationError, pydantic.v1.ValidationError)


def parameters_of(tool: BaseTool) -> Parameters:
    if isinstance(tool.args_schema, dict):
        return _Described(tool, tool.args_schema)
    if isinstance(tool, Tool) and tool.args_schema is None:
        return _OneString(tool, {"type": "object", "properties": tool.args, "required": list(tool.args)})
    return _Modelled(tool)


class _Result:
    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool

    @functools.cached_property
    def annotation(self) -> Any:
        tool = self._tool
        function = getattr(tool, "coroutine", None) or getattr(tool, "func", None) or tool._run
        try:
            returned = typing.get_type_hints(function).get("return", Any)
            if tool.response_format == "content_and_artifact":
                returned = typing.get_args(returned)[0]
        except (NameError, TypeError, IndexError):
            return Any
        # Of a `Command` or a message, a script gets the text.
        names = {getattr(each, "__name__", "") for each in (returned, *typing.get_args(returned))}
        return str if names & {"Command", "ToolMessage"} else checkable(returned, {})

    @functools.cached_property
    def schema(self) -> Schema | None:
        return returned_schema(self.annotation)


class _Described(SchemaParameters):
    """LangChain checks nothing against a JSON Schema."""

    def __init__(self, tool: BaseTool, schema: Schema) -> None:
        super().__init__(schema)
        self._result = _Result(tool)

    def schemas(self) -> tuple[Schema, Schema | None]:
        return super().schemas()[0], self._result.schema

    def typed_result(self, value: Any) -> Any:
        return restored(self._result.annotation, value)


class _OneString(_Described):
    """It takes its one argument under any name, so nothing can be dropped."""

    def own_names(self, args: dict[str, Any]) -> dict[str, Any]:
        if len(args) != 1:
            return super().own_names(args)
        return dict(zip(self.known(), args.values(), strict=True))

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        return args or super().check(args)


class _Modelled(Parameters):
    """LangChain parses the arguments when the tool runs. That is after any approval, so we do it before too.

    The arguments stay plain values, since middleware and checkpoints see them as they would a model's.
    """

    def __init__(self, tool: BaseTool) -> None:
        self._tool, self._result = tool, _Result(tool)

    def schemas(self) -> tuple[Schema, Schema | None]:
        return self._shown, self._result.schema

    def own_names(self, args: dict[str, Any]) -> dict[str, Any]:
        return self._names.convert(args)

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        if self._parses_as_usual:
            try:
                self._parse(args)
            except _INVALID as error:
                if problems := [each for each in error.errors() if self._is_certain(each["type"])]:
                    raise BadArguments(describe_problems(problems)) from None
            except Exception:
                if not self._injected:  # else a validator may merely have missed what is injected
                    raise
        return args

    def known(self) -> set[str]:
        return set(get_fields(self._model))

    def typed(self, checked: dict[str, Any]) -> dict[str, Any]:
        return dict(self._parse(checked))

    def typed_result(self, value: Any) -> Any:
        return restored(self._result.annotation, value)

    def _parse(self, args: dict[str, Any]) -> Any:
        # A copy, because validators often change what they are given.
        own = {k: copy.deepcopy(v) if isinstance(v, dict | list) else v for k, v in args.items()}
        return self._model.model_validate(own) if self._is_v2 else self._model.parse_obj(own)

    def _is_certain(self, kind: str) -> bool:
        """The model's own validators may read an injected field, which has no value yet."""
        if not (self._injected and self._is_v2 and kind in ("value_error", "assertion_error")):
            return True
        own = self._model.__pydantic_decorators__
        return not (own.model_validators or own.field_validators or own.validators or own.root_validators)

    @functools.cached_property
    def _parses_as_usual(self) -> bool:
        methods = ("_parse_input", "_to_args_and_kwargs")
        usual = (StructuredTool, Tool)
        return all(
            getattr(type(self._tool), name) in [getattr(each, name) for each in usual] for name in methods
        )

    @functools.cached_property
    def _whole(self) -> Any:
        return self._tool.get_input_schema()

    @functools.cached_property
    def _is_v2(self) -> bool:
        return issubclass(self._whole, pydantic.BaseModel)

    @functools.cached_property
    def _injected(self) -> list[str]:
        """The fields that LangChain fills in, and that a script may not."""
        schema = self._tool.tool_call_schema
        shown = schema.get("properties", ()) if isinstance(schema, dict) else get_fields(schema)
        return [name for name in get_fields(self._whole) if name not in shown]

    @functools.cached_property
    def _model(self) -> Any:
        """The tool's own model, less what is injected. `tool_call_schema` lacks aliases and validators."""
        if not self._injected:
            return self._whole
        if not self._is_v2:
            return self._tool.tool_call_schema
        absent: dict[str, Any] = dict.fromkeys(self._injected, (Any, None))
        return pydantic.create_model(self._whole.__name__, __base__=self._whole, **absent)

    @functools.cached_property
    def _shown(self) -> Schema:
        schema = self._tool.tool_call_schema
        with contextlib.suppress(pydantic.PydanticUserError):
            if isinstance(schema, dict):
                return schema
            if self._is_v2 and any(each.validation_alias for each in self._model.model_fields.values()):
                return self._less_injected(shown_schema(pydantic.TypeAdapter(self._model)))
            if issubclass(schema, pydantic.BaseModel):
                return shown_schema(pydantic.TypeAdapter(schema))
            return model_json_schema(schema)
        return {"type": "object"}

    @functools.cached_property
    def _names(self) -> Names:
        if self._is_v2 and not isinstance(self._tool.tool_call_schema, dict):
            with contextlib.suppress(pydantic.PydanticUserError):
                return Names(tidy(self._less_injected(accepted_schema(pydantic.TypeAdapter(self._model)))))
        return Names(tidy(self._shown))

    def _less_injected(self, schema: Schema) -> Schema:
        if "properties" not in schema:
            return schema
        return schema | {
            "properties": {k: v for k, v in schema["properties"].items() if k not in self._injected}
        }

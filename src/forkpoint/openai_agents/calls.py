"""An agent's function tools as a script's. The SDK makes each call, as it would the model's own."""

import dataclasses
import functools
import inspect
import json
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from agents import (
    AgentsException,
    FunctionTool,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputImage,
    ToolOutputText,
)
from agents.function_schema import FuncSchema
from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel, TypeAdapter

from forkpoint import values
from forkpoint.agents.foreign import Halt, ParsedParameters, went_unanswered
from forkpoint.openai_agents import internals
from forkpoint.tools import mcp_results
from forkpoint.tools.described import SchemaParameters
from forkpoint.tools.models import returned_schema, shown_schema
from forkpoint.tools.options import Options, Parameters, make_tool, options_of
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import Attempt, CallFailed, Tool

_schemas = weakref.WeakKeyDictionary[type[BaseModel], tuple[Schema, Schema | None]]()


def described(tool: FunctionTool, calls: "InnerCalls | None" = None) -> Tool:
    """Without `calls`, it is only to be shown."""
    function, asks = getattr(tool, "__wrapped__", None), tool.needs_approval
    parameters: Parameters = SchemaParameters(tool.params_json_schema, tool.output_json_schema)
    declared = Options(approval=bool(asks))
    if signature := internals.signature_of(tool):
        parameters = _parameters(signature)
    elif source := internals.mcp_source(tool):
        listed, hints = source[1], tool.mcp_annotations
        parameters = SchemaParameters(listed.input_schema, listed.output_schema)
        read_only = bool(hints and hints.read_only_hint)
        once = not (read_only or (hints and hints.idempotent_hint))
        declared = dataclasses.replace(declared, read_only=read_only, once=once)
    own = dataclasses.replace(options_of(function), name=None)
    invoke = functools.partial(InnerCalls.invoke, calls, tool)  # type: ignore[arg-type]
    made = make_tool(tool.qualified_name, tool.description, parameters, invoke, own.over(declared))
    if (
        callable(asks)
        or (asks and callable(own.approval))
        or (made.approval and calls and calls.guards_first)
    ):
        by_us = made.approval if own.approval else False
        screen = functools.partial(InnerCalls.screen, calls, tool, by_us)  # type: ignore[arg-type]
        return dataclasses.replace(made, approval=lambda _: True, screen=screen)
    return made


class InnerCalls:
    """Those of one call of the script tool."""

    def __init__(self, step: internals.Step, call_id: str, tools: Sequence[FunctionTool]) -> None:
        self._step, self._call_id, self._screened = step, call_id, 0
        self.halt = Halt()
        execution = step.config.tool_execution
        self.guards_first = bool(execution and execution.pre_approval_tool_input_guardrails)
        self.concurrency = execution and execution.max_function_tool_concurrency
        self.tools = [described(tool, self) for tool in tools]

    async def screen(
        self, tool: FunctionTool, by_us: bool | Callable[[Any], bool], args: dict[str, Any]
    ) -> bool:
        """Whether a call needs approval. `by_us` is what `@tool` says."""
        self.halt.check()
        self._screened += 1
        call = self._as_call(tool, args, f"ask{self._screened}")
        asks: Any = tool.needs_approval
        if callable(asks):
            signature = internals.signature_of(tool)
            # As the tool will get them, since a rule about an amount must not be given "500" or nothing.
            parsed = signature and signature.params_pydantic_model(**args).model_dump(by_alias=True)
            asks = asks(self._step.context, values.to_json(parsed or args), call.call_id)
            asks = await asks if inspect.isawaitable(asks) else asks
        if not (asks or (by_us(args) if callable(by_us) else by_us)):
            return False
        try:
            refusal = await self._step.refusal_before_approval(tool, call) if self.guards_first else None
        except AgentsException as error:
            self.halt(error)
        if refusal is not None:
            raise CallFailed(refusal, "RejectedError")
        return True

    async def invoke(self, tool: FunctionTool, args: dict[str, Any], attempt: Attempt) -> Any:
        self.halt.check()
        if (source := internals.mcp_source(tool)) is None:
            return _plain(await self._call(tool, args, attempt))
        with internals.mcp_results(source[0]) as results:
            output = await self._call(tool, args, attempt)
        return mcp_results.value_of(results[-1]) if results else output

    async def _call(self, tool: FunctionTool, args: dict[str, Any], attempt: Attempt) -> Any:
        """The SDK gives failures as text, like results. Here they are raised."""
        failures: list[CallFailed] = []
        verdicts: list[ToolGuardrailFunctionOutput] = []

        async def timed_out(context: RunContextWrapper[Any], error: Exception) -> str:
            told = tool.timeout_error_function(context, error) if tool.timeout_error_function else str(error)
            message: str = await told if inspect.isawaitable(told) else told
            failures.append(CallFailed(message, "TimeoutError"))
            return message

        def failed(error: Exception, message: str) -> None:
            failures.append(CallFailed(message, unsure=went_unanswered(error)))

        own = internals.reporting_failures(tool, failed)
        own.needs_approval, own.timeout_error_function = False, timed_out
        if values.is_tagged(attempt.args) and (schema := internals.signature_of(tool)):  # JSON has no bytes
            internals.give_arguments(own, *schema.to_call_args(schema.params_pydantic_model(**args)))
        try:
            output, paused = await self._step.call(own, self._as_call(tool, args, attempt.id), verdicts)
        except AgentsException as error:
            self.halt(error, unsure=not isinstance(error, ToolInputGuardrailTripwireTriggered))
        if verdicts and (behavior := verdicts[-1].behavior)["type"] == "reject_content":
            ran = len(verdicts) > len(tool.tool_input_guardrails or ())
            raise CallFailed(behavior["message"], "ToolError" if ran else "RejectedError", unsure=ran)
        if failures:
            raise failures[-1]
        if paused:
            message = f"{tool.name} stopped to ask for approval, which an agent cannot get within a script."
            raise CallFailed(message, unsure=True)
        return output

    def _as_call(self, tool: FunctionTool, args: dict[str, Any], id: object) -> ResponseFunctionToolCall:
        return ResponseFunctionToolCall(
            type="function_call",
            call_id=f"{self._call_id}__{id}",
            name=tool.name,
            namespace=tool.qualified_name.removesuffix(tool.name).removesuffix(".") or None,
            arguments=json.dumps(values.to_json(args)),
        )


def _parameters(signature: FuncSchema) -> Parameters:
    """Not from the tool's own schema, in which a strict tool's optional arguments are required."""
    model, result = signature.params_pydantic_model, signature.return_annotation
    result = Any if result is inspect.Signature.empty else result
    if model not in _schemas:
        _schemas[model] = shown_schema(TypeAdapter(model)), returned_schema(result)
    return ParsedParameters(*_schemas[model], lambda args: dict(model(**args)), result)


def _plain(value: Any) -> Any:
    match value:
        case ToolOutputText(text=text):
            return text
        case ToolOutputImage(image_url=str(url)) if url.startswith("data:") and ";base64," in url:
            media_type, _, data = url.removeprefix("data:").partition(";base64,")
            return {"type": "image", "data": data, "mimeType": media_type}
        case list():
            return [each if isinstance(each, list) else _plain(each) for each in value]
    return value

"""`task()` and `spawnAgent()`: Deep Agents' `task` tool, as a script calls it."""

import asyncio
import dataclasses
import json
import re
from typing import Any

from deepagents.middleware.subagents import SUBAGENT_RESPONSE_FORMAT_CONFIG_KEY
from langchain.agents.structured_output import AutoStrategy

from forkpoint.langchain.scripts.calls import InnerCalls
from forkpoint.langchain.scripts.effect_classes import TASK as TASK
from forkpoint.langchain.scripts.effect_classes import is_task_tool as is_task_tool
from forkpoint.langchain.scripts.exposed import Exposed, uncallable
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import Attempt, BadArguments, CallFailed, CallPaused, Tool, schema_validator

DEFAULT_TYPE = "general-purpose"

_MAX_SCHEMA_CHARS = 20_000
# The tool returns these as if they were answers.
_REFUSALS = ("We cannot invoke subagent ", "You are a subagent and cannot delegate ")


def signature(name: str, type_field: str, *, with_schema: bool) -> Tool:
    """The tool behind a shortcut, as it is listed."""
    text = {"type": "string", "minLength": 1}
    properties: Schema = {"description": text, type_field: text}
    if with_schema:
        properties |= {"responseSchema": {"type": ["object", "null"]}, "label": {"type": ["string", "null"]}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["description"],
        "additionalProperties": False,
    }

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        spellings = {"subagent_type": type_field, "response_schema": "responseSchema"}
        args = {spellings.get(key, key): value for key, value in args.items() if value is not None}
        schema_validator(schema)(args)
        if "responseSchema" in args:
            _check_schema(args["responseSchema"])
        return {"subagent_type": args.pop(type_field, DEFAULT_TYPE), **args}

    returns = None if with_schema else {"type": "string"}
    return Tool(
        name=name, invoke=uncallable, validate=validate, schemas=lambda: (schema, returns), hidden=True
    )


class Subagents:
    def __init__(self, calls: InnerCalls, task: Exposed, concurrency: int) -> None:
        self._calls, self._task = calls, task
        self._slots = asyncio.Semaphore(concurrency)

    def serve(self, listed: Tool) -> Tool:
        """Running a sub-agent is no effect in itself. The sub-agent's own calls may be."""
        self._calls.delegating.add(listed.name)
        return dataclasses.replace(listed, invoke=self._invoke, read_only=True)

    async def _invoke(self, args: dict[str, Any], attempt: Attempt) -> Any:
        async with self._slots:
            description, started = str(args.get("description")), attempt.world.now()
            label = " ".join((args.get("label") or description[:60]).split())[:120]
            kind = args.get("subagent_type")
            self._tell(attempt, "start", subagent_type=kind, label=label, description=description[:200])
            try:
                answer = await self._ask(args, attempt)
            except CallPaused:
                raise
            except Exception as error:
                self._tell(attempt, "error", duration_ms=attempt.world.now() - started, error=str(error))
                raise
            self._tell(attempt, "complete", duration_ms=attempt.world.now() - started)
            return answer

    async def _ask(self, args: dict[str, Any], attempt: Attempt) -> Any:
        schema, extra = args.get("responseSchema"), None
        if schema is not None:
            # Providers take only an object, and only one with a name that could be a function's.
            wrapped = schema.get("type", "object" if "properties" in schema else None) != "object"
            asked = _in_object(schema) if wrapped else schema
            title = re.sub(r"[^A-Za-z0-9_-]", "_", asked.get("title", ""))[:64] or "subagent_response"
            extra = {SUBAGENT_RESPONSE_FORMAT_CONFIG_KEY: AutoStrategy(asked | {"title": title})}
        inputs: dict[str, Any] = {key: args[key] for key in ("description", "subagent_type") if key in args}
        text = (await self._calls.call(self._task, inputs, attempt, extra)).text
        if text.startswith(_REFUSALS):
            raise CallFailed(text)
        if schema is None:
            return text
        try:
            answer = schema_validator(asked)(json.loads(text))
        except (BadArguments, ValueError) as error:
            problem = error if isinstance(error, BadArguments) else "it is not JSON"
            message = f"The sub-agent's answer does not fit responseSchema: {problem}. It said: {text:.500}"
            raise CallFailed(message) from None
        return answer["value"] if wrapped else answer

    def _tell(self, attempt: Attempt, phase: str, **fields: object) -> None:
        """The events that front ends made for langchain-quickjs read from the custom stream."""
        request = self._calls.request
        ids = {"id": self._calls.tool_call_id(attempt.id), "eval_id": request.tool_call["id"]}
        request.runtime.stream_writer({"type": "subagent", "phase": phase, **ids, **fields})


def _in_object(schema: Schema) -> Schema:
    shared: Schema = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return {"type": "object", "properties": {"value": schema}, "required": ["value"], **shared}


def _check_schema(schema: Schema) -> None:
    import jsonschema  # slow to import

    if len(json.dumps(schema)) > _MAX_SCHEMA_CHARS:
        raise BadArguments(f"responseSchema: it may have {_MAX_SCHEMA_CHARS:,} characters")
    try:
        jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise BadArguments(f"responseSchema: it is not a JSON schema: {error.message:.200}") from None

"""One of our own tools as a LangChain tool, so that a script's calls to it pass the agent's middleware."""

import dataclasses
from typing import Any

from langchain_core.tools import StructuredTool
from pydantic import SkipValidation, create_model

from forkpoint.driver.world import current_world
from forkpoint.tools.options import options_of
from forkpoint.tools.tool import Attempt, BadArguments, CallFailed, Tool, serving


class Wrapped(StructuredTool):
    """Leaves the arguments to the tool's own validator.

    LangChain would claim keywords such as `config` for itself, and drop names that it does not know.
    """

    made: SkipValidation[Any]

    @classmethod
    def of(cls, tool: Tool) -> "Wrapped":
        async def invoke(args: dict[str, Any]) -> Any:
            attempt = serving.get()
            assert isinstance(attempt, Attempt)  # only scripts are given these tools
            try:
                arguments = tool.validate(args)
            except BadArguments as error:  # middleware or a reviewer has changed them
                raise CallFailed(f"Bad arguments for {tool.name}: {error}.", "TypeError") from None
            return await current_world().adapt(tool).invoke(arguments, attempt)

        # A function that says nothing of `once` leaves that to the agent's guards.
        is_open = tool.source is not None and options_of(tool.source).once is None and not tool.once
        return cls(
            name=tool.name,
            description=tool.description,
            args_schema=create_model("Arguments"),
            coroutine=invoke,
            metadata=None if is_open else {"once": tool.once},
            made=tool,
        )

    @property
    def tool_call_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = self.made.schemas()[0]
        return schema

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (tool_input,), {}

    def with_plain_arguments(self) -> Tool:
        """The tool, with a `validate` that leaves the values plain, as middleware must see them."""
        made: Tool = self.made
        approval, stand_in = made.approval, made.stand_in

        def validate(args: dict[str, Any]) -> dict[str, Any]:
            made.validate(args)
            return made.own_names(args)

        return dataclasses.replace(
            made,
            validate=validate,
            validate_as_0_1=None,
            approval=(lambda args: approval(made.validate(args))) if callable(approval) else approval,
            stand_in=stand_in and (lambda args, attempt: stand_in(made.validate(args), attempt)),
            source=None,
        )

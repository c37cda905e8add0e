"""The script tool as a model sees it, on every host: its description, its arguments and its instructions.

All of it depends only on the set-up, so providers can cache it.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator

from forkpoint.driver.dispatcher import Redactor
from forkpoint.driver.endings import Wording
from forkpoint.driver.events import OnCall
from forkpoint.driver.limits import Limits
from forkpoint.driver.setup import Setup
from forkpoint.languages import registry
from forkpoint.languages.protocol import Notation
from forkpoint.tools.catalog import SEARCH_TOOL, Catalog, length
from forkpoint.tools.models import describe_problems
from forkpoint.tools.tool import BadArguments
from forkpoint.tools.toolbox import Toolbox

Lifetime = Literal["thread", "turn", "call"]

_LIFETIMES = {
    "thread": "Variables and functions stay defined for later scripts, in this turn and later ones.",
    "turn": "Variables and functions stay defined for later scripts until your turn ends.",
    "call": "Each script starts in an empty interpreter.",
}
_REPAIR = (
    "True if this corrects your last script, which failed. Variables are as before that one, and its calls "
    "get their recorded results instead of running again."
)
ATTACHING = "To see an image or PDF, return it, or call `attach(data, name)`, which also sends files."
_ALLOW_CHANGED = "With repair: also run calls that look like changed forms of earlier ones."
_PREVIEW = "True to list the calls with effects that the script would make. Only read-only calls run."


class Request(NamedTuple):
    """What a model has asked for."""

    code: str
    repair: bool = False
    allow_changed: bool = False
    preview: bool = False


class _Arguments(BaseModel):
    # A model that makes up `dry_run: true` must not have its script run.
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Models write null for an argument that they mean to leave out."""
        return {key: v for key, v in given.items() if v is not None} if isinstance(given, dict) else given


@dataclass(frozen=True, kw_only=True)
class Offer:
    """What one host offers its model."""

    name: str
    limits: Limits = field(default_factory=Limits)
    language: str = registry.DEFAULT
    lifetime: Lifetime = "thread"
    """How long variables last."""
    console: bool = True
    """Whether the model is shown what a script prints."""
    repair: bool = True
    preview: bool = False

    @property
    def description(self) -> str:
        title = self._notation.title
        return f"Runs a {title} script and returns its last expression. {_LIFETIMES[self.lifetime]}"

    @property
    def wording(self) -> Wording:
        return Wording("send it with repair: true" if self.repair else None, "allow_changed: true")

    @functools.cached_property
    def arguments(self) -> type[BaseModel]:
        """For a framework that wants a pydantic model. Its fields are those of `Request`."""
        code = f"{self._notation.title}. It may use top-level await; its last expression is the result."
        flags = {"repair": _REPAIR, "allow_changed": _ALLOW_CHANGED} if self.repair else {}
        flags |= {"preview": _PREVIEW} if self.preview else {}
        fields: dict[str, Any] = {"code": (str, Field(description=code))}
        fields |= {name: (bool, Field(False, description=about)) for name, about in flags.items()}
        return create_model("ScriptInput", __base__=_Arguments, **fields)

    @property
    def input_schema(self) -> dict[str, Any]:
        """A new copy each time, with only the keywords that every provider takes."""
        properties = {
            name: {"type": each["type"], "description": each["description"]}
            for name, each in self.arguments.model_json_schema()["properties"].items()
        }
        closed = {"required": ["code"], "additionalProperties": False}
        return {"type": "object", "properties": properties, **closed}

    def setup(self, toolbox: Toolbox, redact: Redactor | None = None, on_call: OnCall | None = None) -> Setup:
        """That which keeps what the model has been told."""
        return Setup(
            toolbox=toolbox,
            limits=self.limits,
            language=self.language,
            wording=self.wording,
            redact=redact,
            on_call=on_call,
        )

    def read(self, arguments: object) -> Request:
        """From a mapping, or from its JSON text. Raises BadArguments, with a message for the model."""
        model = self.arguments
        try:
            is_text = isinstance(arguments, str | bytes)
            found = (model.model_validate_json if is_text else model.model_validate)(arguments)  # type: ignore[arg-type]
        except ValidationError as error:
            raise BadArguments(self.explain(error)) from None
        request = Request(**dict(found))
        if request.allow_changed and not request.repair:
            raise self._refusal("allow_changed goes with repair: true")
        return request

    def explain(self, error: ValidationError) -> str:
        """What `read` would say, for a framework that checks `arguments` itself."""
        return str(self._refusal(describe_problems(error.errors())))

    def instructions(self, toolbox: Toolbox) -> str:
        """For the system prompt. Many tools are shortened if scripts have a way to search them."""
        hidden = [name for name, tool in toolbox.tools.items() if tool.hidden]
        if SEARCH_TOOL in toolbox.tools:
            listed = [Catalog(toolbox, self.language).overview()] if len(hidden) < len(toolbox.tools) else []
            listed += [toolbox.signature(*hidden, comments=True, language=self.language)] if hidden else []
        else:
            names = sorted(toolbox.tools, key=lambda name: toolbox.tools[name].hidden)
            listed = [toolbox.signature(*names, comments=True, language=self.language)] if names else []
        return self.instructions_for("Scripts can call these.", listed)

    def condensed(self, toolbox: Toolbox, room: int, also: str) -> str:
        """Instructions of at most `room` characters, for a model that has a search tool of its own.

        They leave out the `allowance`, and what the arguments' descriptions say. `also` is the host's own.
        """
        notation = self._notation
        sentences = [
            f"Runs {notation.title} that calls the tools below, and returns its last expression and what "
            f"{notation.printer} printed. Prefer one script that loops and filters to many steps, and run "
            f"independent calls at once with {notation.at_once}. A call that fails {notation.failing}.",
            "Variables persist." * (self.lifetime == "thread"),
            notation.lacks,
            notation.calling,
            also,
        ]
        before, after = f"{' '.join(filter(None, sentences))}\n\n```{notation.fence}\n", "\n```"
        catalog = Catalog(toolbox, self.language)
        return before + catalog.overview(room - length(before + after), all_searchable=True) + after

    @property
    def allowance(self) -> str:
        limits = self.limits
        calls = f", and make {limits.max_calls:,} calls" if limits.max_calls is not None else ""
        return (
            f"A script may compute for {limits.compute_seconds:g} s (waiting does not count), use "
            f"{limits.memory_bytes / 2**20:g} MiB{calls}."
        )

    def instructions_for(self, introduction: str, signatures: Sequence[str]) -> str:
        """For a host whose scripts call tools in a way of its own."""
        notation, limits = self._notation, self.limits
        printed = f" and what {notation.printer} printed" if self.console else ""
        text = (
            f"## Scripts\n\n`{self.name}` runs {notation.title}, with top-level `await`. You get back the "
            f"last expression{printed}, cut at {limits.max_output_chars:,} characters, so keep large data in "
            f"variables and return what you need. {_LIFETIMES[self.lifetime]} {notation.lacks} "
            f"{self.allowance} {ATTACHING}"
        )
        if not signatures:
            return text
        advice = [
            introduction,
            notation.calling,
            "Prefer one script that loops, filters and combines to many separate steps, and run independent "
            f"calls at once with {notation.at_once}. A call that fails, or that the user rejects, "
            f"{notation.failing} that you can catch.",
            "If a script fails after calls that have effects, correct it and send it with `repair: true`, so "
            "that they do not happen twice." * self.repair,
        ]
        listed = "\n".join(signatures)
        return f"{text}\n\n{' '.join(filter(None, advice))}\n\n```{notation.fence}\n{listed}\n```"

    @property
    def _notation(self) -> Notation:
        return registry.notation(self.language)

    def _refusal(self, problem: str) -> BadArguments:
        flags = [name for name in self.arguments.model_fields if name != "code"]
        optional = f", and optionally true or false for {', '.join(flags)}" if flags else ""
        return BadArguments(
            f"Bad arguments for {self.name}: {problem}. Nothing was run. "
            f'Send a JSON object with the script as "code"{optional}.'
        )

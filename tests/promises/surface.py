"""The public surface as lines of text, one fact to a line, so that a compatible change only adds lines.

`python -m tests.promises.surface` records the new ones.
"""

import dataclasses
import functools
import importlib
import inspect
import re
import sys
from pathlib import Path

import click
from fastapi import FastAPI

from forkpoint import Plan
from forkpoint.cli.app import forkpoint as command_line
from forkpoint.cli.exits import Exit
from forkpoint.langchain import InteractiveBackend
from forkpoint.sandbox import Snapshot
from forkpoint.server import run_routes, sandbox_routes
from forkpoint.tools.tool import Tool

RECORD = Path(__file__).with_name("surface.txt")
PACKAGES = [
    "forkpoint",
    *(
        f"forkpoint.{name}"
        for name in ("agents", "langchain", "mcp", "openai_agents", "pydantic_ai", "sandbox", "temporal")
    ),
]
OPAQUE = [Tool]
"""Users only pass these on."""
MADE_BY_US = [InteractiveBackend, Plan, Snapshot]
"""Their constructors are not promised."""


def current():
    return {*python_lines(), *command_lines(), *http_lines()}


def recorded():
    return set(RECORD.read_text(encoding="utf-8").splitlines())


def python_lines():
    exported = {
        getattr(package, name): f"{package.__name__}.{name}"
        for package in map(importlib.import_module, PACKAGES)
        for name in package.__all__
    }
    seen, queue = {*exported, *OPAQUE}, list(exported.items())
    for thing, name in queue:
        yield f"python {name}"
        returned = []
        if (
            thing in exported
            and thing not in MADE_BY_US
            and not dataclasses.is_dataclass(thing)
            and not _is_error(thing)
        ):
            yield from _parameters(name, thing)
        if inspect.isclass(thing):
            yield from _members(name, thing, returned, constructible=thing in exported)
        else:
            returned.append((thing, thing.__annotations__.get("return")))
        # What a public function returns is promised too, though users cannot import its class.
        for owner, annotation in returned:
            for word in re.findall(r"\w+", str(annotation)):
                found = _named(word, str(annotation), owner)
                if inspect.isclass(found) and _is_ours(found) and found not in seen:
                    seen.add(found)
                    queue.append((found, f"<{found.__name__}>"))


def _named(word, annotation, owner):
    qualified = re.search(rf"(forkpoint[\w.]*)\.{word}\b", annotation)
    return getattr(sys.modules.get(qualified[1] if qualified else owner.__module__), word, None)


def _members(name, cls, returned, *, constructible):
    foreign = [base for base in cls.__mro__ if not _is_ours(base)]
    if _is_error(cls):
        yield from (f"python {name} is a {base.__name__}" for base in cls.__mro__[1:-3])
        return
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if not field.name.startswith("_"):
            has_default = constructible and field.default is not dataclasses.MISSING
            yield f"python {name}.{field.name}" + (f" = {field.default!r}" if has_default else "")
            returned.append((cls, field.type))
    for attribute, member in inspect.getmembers(cls):
        if attribute.startswith("_") or any(hasattr(base, attribute) for base in foreign):
            continue
        if isinstance(member, property | functools.cached_property):
            yield f"python {name}.{attribute}"
            getter = member.fget if isinstance(member, property) else member.func
            returned.append((getter, getter.__annotations__.get("return")))
        elif inspect.isroutine(member):
            yield from _parameters(f"{name}.{attribute}", member)
            returned.append((member, member.__annotations__.get("return")))


def _parameters(name, function):
    every = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = [each.replace(annotation=each.empty) for each in every if each.default is each.empty]
    yield f"python {name}{inspect.Signature(required)}" + " async" * inspect.iscoroutinefunction(function)
    for position, each in enumerate(every, 1):
        if each.default is not each.empty:
            simple = isinstance(each.default, str | int | float | None)
            default = repr(each.default) if simple else "..."
            place = "" if each.kind is each.KEYWORD_ONLY else f" at {position}"
            yield f"python {name}({each.name}={default}){place}"


def _is_ours(cls):
    return cls.__module__.startswith("forkpoint.")


def _is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, BaseException)


def command_lines():
    yield from (f"exit {status.value} {status.name.lower()}" for status in Exit)
    context = click.Context(command_line)
    for name in command_line.list_commands(context):
        parameters = command_line.get_command(context, name).params
        arguments = [each for each in parameters if isinstance(each, click.Argument)]
        yield " ".join(["command", name, *(each.make_metavar(context) for each in arguments)])
        for option in (each for each in parameters if isinstance(each, click.Option)):
            kind = " VALUE" * (not option.is_flag) + " required" * option.required
            yield from (f"command {name} {flag}{kind}" for flag in option.opts + option.secondary_opts)


def http_lines():
    app = FastAPI()
    for routes in (run_routes, sandbox_routes):
        app.include_router(routes.router)
    spec = app.openapi()

    def fields(schema, path):
        if "$ref" in schema:
            schema = spec["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        for inner in [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
            yield from fields(inner, path)
        for name, inner in schema.get("properties", {}).items():
            yield f"{path}{name}", name in schema.get("required", ())
            yield from fields(inner, f"{path}{name}.")

    def json_fields(message):
        return fields(message.get("content", {}).get("application/json", {}).get("schema", {}), "")

    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            route = f"http {method.upper()} {path}"
            yield route
            for each in operation.get("parameters", ()):
                if each["in"] != "path":
                    yield f"{route} {each['in']} {each['name']}"
            for name, required in json_fields(operation.get("requestBody", {})):
                yield f"{route} takes {name}" + " required" * required
            for status, reply in operation["responses"].items():
                if status.startswith("2"):
                    yield from (f"{route} gives {status} {name}" for name, _ in json_fields(reply))


if __name__ == "__main__":
    RECORD.touch()
    RECORD.write_text("".join(f"{line}\n" for line in sorted(current() | recorded())), encoding="utf-8")

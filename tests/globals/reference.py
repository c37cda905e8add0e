"""Runs one JavaScript function over many inputs, here and in Node, and compares the answers."""

import json
import os
import subprocess
from typing import Any

from forkpoint import Interpreter, Limits
from tests.needs import require


async def evaluate(code: str) -> Any:
    async with Interpreter(limits=Limits(compute_seconds=30)) as js:
        result = await js.run(code)
    assert result.error is None, str(result)
    return result.value


def evaluate_in_node(code: str) -> str:
    require("node")
    environment = {**os.environ, "TZ": "UTC", "LC_ALL": "en_US.UTF-8"}
    return subprocess.run(
        ["node", "-p"],
        input=code,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        check=True,
        timeout=60,
    ).stdout


async def assert_like_node(function: str, inputs: list[Any]) -> None:
    """An exception is an answer too, compared by its name."""
    code = f"""JSON.stringify(JSON.parse({json.dumps(json.dumps(inputs))}).map((input) => {{
        try {{ return ({function})(input) }} catch (error) {{ return {{thrown: error.name}} }}
    }}))"""
    expected = json.loads(evaluate_in_node(code))
    actual = json.loads(await evaluate(code))
    assert not all(isinstance(answer, dict) and "thrown" in answer for answer in expected)
    different = [row for row in zip(inputs, actual, expected, strict=True) if row[1] != row[2]]
    report = "\n".join(f"{given!r}\n  ours {ours!r}\n  node {node!r}" for given, ours, node in different[:12])
    assert not different, f"{len(different)} of {len(inputs)} differ:\n{report}"


async def assert_expressions_like_node(expressions: str) -> None:
    """Takes one expression a line."""
    await assert_like_node("(code) => (0, eval)(code)", expressions.strip().splitlines())

"""A signature accepts what its schema accepts, and refuses the rest. A compiler is the judge."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from forkpoint.languages import registry
from forkpoint.tools.signatures import function
from tests import npm
from tests.signatures.generated import cases

TOGETHER = 4
"""Signatures in one declaration, which must then keep their types apart."""


class Program:
    """Declarations, and lines that use them. Exactly the lines with a misfit must be refused."""

    def __init__(self, language, opening):
        self.notation, self.opening = registry.notation(language), opening
        self.files, self.refusable = {}, set()

    def add(self, name, group, adapt, uses):
        functions = [function(f"f{index}", case.schema, case.schema) for index, case in enumerate(group)]
        declared = self.notation.declare(functions, comments=True)
        assert [word for case in group for word in case.words if word not in declared] == [], declared
        lines = self.files[name] = [self.opening, *adapt(declared).split("\n")]
        for index, case in enumerate(group):
            for fits, values in ((True, case.fitting), (False, case.misfits)):
                for line in (line for value in values for line in uses(f"f{index}", value)):
                    lines.append(line)
                    self.refusable |= set() if fits else {(name, len(lines))}

    def judge(self, folder, command):
        for name, lines in self.files.items():
            (folder / name).write_text("\n".join(lines), encoding="utf-8")
        run = subprocess.run([*command, *self.files], cwd=folder, capture_output=True, encoding="utf-8")
        errors = re.findall(r"^(\w+\.\w+)[(:](\d+)\S* error(.*)", run.stdout, re.MULTILINE)
        refused = {(name, int(line)): why for name, line, why in errors}
        assert len(self.refusable) > 300 and refused, run.stdout + run.stderr
        wrong = sorted(self.refusable ^ refused.keys())
        assert not wrong, f"{len(wrong)} lines in {folder}:\n" + "\n".join(
            f"{name}:{line} {self.files[name][line - 1]}: {refused.get((name, line), 'accepted')}"
            for name, line in wrong[:8]
        )


def groups(count, **options):
    every = cases(count, **options)
    assert all(case.fitting for case in every)
    return enumerate(every[start : start + TOGETHER] for start in range(0, count, TOGETHER))


@pytest.fixture
def tsc():
    return npm.install_for_tests(Path(__file__).with_name("npm"), "typescript") / ".bin" / "tsc"


def test_typescript(tsc, tmp_path):
    def uses(callee, value):
        text = json.dumps(value)
        return [f"{callee}({text});", f"{{ const result: Awaited<ReturnType<typeof {callee}>> = {text}; }}"]

    program = Program("javascript", "export {};")
    for number, group in groups(120, for_mypy=False):
        program.add(
            f"m{number}.ts", group, lambda text: re.sub(r"(?m)^(?=f\d)", "declare function ", text), uses
        )
    program.judge(tmp_path, [tsc, "--strict", "--noEmit", "--lib", "es2022", "--pretty", "false"])


def test_python(tmp_path):
    """mypy reads `**{...}` as a dict of one type, so a call is tried only if its names are identifiers."""

    def uses(callee, value):
        given = ", ".join(f"{name}={each!r}" for name, each in value.items())
        calls = [f"{callee}({given})"] * all(name.isidentifier() for name in value)
        return [*calls, f"result_of({callee}).send({value!r})"]

    opening = (
        "from typing_extensions import Any, Literal, Never, NotRequired, TypedDict, Unpack, overload; "
        "from judge import result_of"
    )
    (tmp_path / "judge.pyi").write_text(
        "from typing import Any, Awaitable, Callable, Generator\n"
        "def result_of[T](function: Callable[..., Awaitable[T]]) -> Generator[Any, T, Any]: ...\n"
    )
    program = Program("python", opening)
    for number, group in groups(48, for_mypy=True):
        program.add(f"m{number}.pyi", group, str, uses)
    ignored = [f"--disable-error-code={each}" for each in ("unused-coroutine", "overload-cannot-match")]
    options = ["--python-version=3.14", "--cache-dir=/dev/null", "--no-site-packages", *ignored]
    program.judge(tmp_path, [sys.executable, "-m", "mypy", *options])

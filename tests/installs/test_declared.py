"""The tests' own packages hide one that no extra declares. `matrix.py` would show it, but takes minutes."""

import ast
import sys
from importlib import metadata

from packaging.requirements import Requirement

from tests.installs.matrix import PROJECT, ROOT


def installed_by(requirements):
    """The dotted name of each module that these bring, at any depth."""
    modules, seen, waiting = set(), set(), [Requirement(each) for each in requirements]
    while waiting:
        wanted = waiting.pop()
        if wanted.name == "forkpoint" or (key := (wanted.name, frozenset(wanted.extras))) in seen:
            continue
        seen.add(key)
        package, extras = metadata.distribution(wanted.name), ["", *wanted.extras]
        for line in package.read_text("RECORD").splitlines():
            modules.add(line.partition(".")[0].removesuffix("/__init__").replace("/", "."))
        for each in map(Requirement, package.requires or []):
            if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras):
                waiting.append(each)
    return modules


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ([alias.name] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield [node.module, f"{node.module}.{node.names[0].name}"]


def test_all_that_the_source_imports_comes_with_an_extra():
    extras = PROJECT["optional-dependencies"].values()
    available = installed_by([*PROJECT["dependencies"], *(each for extra in extras for each in extra)])
    ours = {"forkpoint", "_forkpoint", *sys.stdlib_module_names}
    undeclared = [
        (path.name, names[0])
        for path in (ROOT / "src").rglob("*.py")
        if "guest" not in path.parts
        for names in imported_by(path)
        if names[0].partition(".")[0] not in ours and available.isdisjoint(names)
    ]
    assert undeclared == []


def test_the_extra_all_has_every_other():
    [everything] = PROJECT["optional-dependencies"]["all"]
    assert Requirement(everything).extras == PROJECT["optional-dependencies"].keys() - {"all"}

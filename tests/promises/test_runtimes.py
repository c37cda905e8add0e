"""Stored runs replay on the runtime that made them, so a released runtime must never change."""

import ast
import hashlib
from pathlib import Path

import pytest

from forkpoint.languages.javascript import pages, runtimes

# For each runtime: a digest of its source, and one of the memory that snapshots are differences from.
RELEASED = {"647ab11ae29cc6d3-v1": ("02e737f843452568", "ee4e1471a5ceb0d7")}


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def source_of(path):
    """The rewriter may be reformatted, and its comments changed. JavaScript's text is part of the heap."""
    if path.suffix == ".js":
        return path.read_text(encoding="utf-8")
    return ascii([facts(node) for node in ast.walk(ast.parse(path.read_bytes()))])


def facts(node):
    """Unlike `ast.dump`, the same in every version of Python."""
    if isinstance(node, ast.Constant):
        return node.value
    return [type(node).__name__, *(getattr(node, field, None) for field in ("id", "attr", "name", "arg"))]


def test_every_runtime_is_listed():
    assert runtimes.known() == list(RELEASED)


@pytest.mark.parametrize("id", RELEASED)
def test_a_released_runtime_is_unchanged(id):
    folder = Path(runtimes.__file__).with_name(id.partition("-")[2])
    files = sorted(path for path in folder.rglob("*") if path.suffix in (".js", ".py"))
    source = "\0".join(map(source_of, files)).encode()
    assert (digest(source), digest(pages.boot_hashes(runtimes.runtime(id)))) == RELEASED[id]

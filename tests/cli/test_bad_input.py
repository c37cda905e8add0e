import contextlib
import sqlite3
from pathlib import Path

import pytest

from tests.cli.shell import executions

TOOLS = ("--tools", "shop.py")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"1\n// caf\xe9", "not UTF-8 (byte 0xe9 on line 2)"),
        ("1 + 1".encode("utf-16"), "UTF-16"),
        (b"1;" * 2**20, "1,048,576 characters"),
    ],
    ids=["missing", "latin-1", "utf-16", "huge"],
)
def test_bad_scripts(cli, content, words):
    if content:
        Path("a.js").write_bytes(content)
    assert cli("run", "a.js", "--name", "job").is_refusal("a.js", words)
    assert not Path("forkpoint.db").exists()


def test_a_script_is_the_same_script_however_it_is_saved(cli):
    code = "await tools.lookUp({order: 1})\n+ `a\nb`\n"
    for saved in (code, "\ufeff" + code, code.replace("\n", "\r\n"), code.replace("\n", "\r")):
        Path("a.js").write_bytes(saved.encode())
        assert cli("run", "a.js", *TOOLS, "--name", "job", "--json").json["value"] == "10a\nb"
    assert executions() == ["look_up 1"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("\nimport absent_module", "at line 2: ModuleNotFoundError"),
        ("def broken(:", "at line 1: SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("from os.path import join", "no public function"),
        ("__all__ = ['absent']", "does not define"),
        ("def f(): ...\n__all__ = [f]", "names in quotes"),
    ],
)
def test_bad_tools_files(cli, source, words):
    Path("a.js").write_text("1")
    Path("bad.py").write_text(source)
    assert cli("run", "a.js", "--tools", "bad.py").is_refusal("bad.py", words)


def test_which_functions_are_tools(cli):
    Path("a.js").write_text("Object.keys(tools).sort()")
    Path("json.py").write_text(
        "import functools, json, textwrap\n"
        "from forkpoint import tool\n"
        "from shop import look_up, refund\n"
        "class Shape: ...\n"
        "def _private(): ...\n"
        "def plain(): return json.dumps(1)\n"
        "@functools.cache\n"
        "def cached(): ...\n"
        "alias = plain\n"
        "short = lambda: 1\n"
        "wrapped = tool(textwrap.dedent)\n"
    )
    assert cli("run", "a.js", "--tools", "json.py", "--json").json["value"] == [
        "cached",
        "dedent",
        "plain",
        "short",
    ]
    Path("listed.py").write_text("from shop import *\n__all__ = ['refund']")
    assert cli("run", "a.js", "--tools", "listed.py", "--json").json["value"] == ["refund"]


def test_bad_stores_are_left_as_they_are(cli, job):
    job("1")
    ours = Path("forkpoint.db").read_bytes()
    Path("newer.db").write_bytes(ours)
    for path, sql in (("newer.db", "PRAGMA user_version = 99"), ("other.db", "CREATE TABLE t (x)")):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.execute(sql)
    Path("text.db").write_text("some notes, not a database\n" * 10)
    Path("damaged.db").write_bytes(ours[:4096] + b"\xff" * (len(ours) - 4096))
    problems = {
        "newer": "newer release",
        "other": "another program",
        "text": "not a forkpoint",
        "damaged": "damaged",
    }
    for name, words in problems.items():
        before = Path(f"{name}.db").read_bytes()
        assert job("2", "--store", f"{name}.db").is_refusal(words)
        assert cli("ls", "--store", f"{name}.db").is_refusal(words)
        assert Path(f"{name}.db").read_bytes() == before
    assert job("2", "--store", "absent/runs.db").is_refusal("folder must exist")


@pytest.mark.parametrize("command", ["resume", "cancel", "fork", "show", "rm"])
def test_an_unknown_store_or_run_is_not_created(cli, job, command):
    assert cli(command, "absent").is_refusal("no store")
    assert not Path("forkpoint.db").exists()
    job("1")
    assert cli(command, "absent").is_refusal("no run named 'absent'")
    assert len(cli("ls", "--json").json) == 1


def test_refused_decisions_leave_the_run_whole(cli, job):
    job("await tools.refund({order: 1})")
    before = cli("show", "job", "--json").json
    Path("other.py").write_text("def unrelated(): ...")
    for arguments, words in [
        (("approve", "job", "9", *TOOLS), "no call with the id '9'"),
        (("approve", "job", *TOOLS), "ids of calls or --all"),
        (("approve", "job", "1", "--tools", "other.py"), "needs the tool 'refund'"),
        (("approve", "job", "1", *TOOLS, "--ask", "refnud"), "matches no tool"),
        (("resume", "job", "--result", "1=bare", *TOOLS), "ID=JSON"),
        (("resume", "job", "--edit", '1={"order": "x"}', *TOOLS), "order"),
        (("resume", "job", "--approve", "1", "--reject", "1"), "more than one decision"),
        (("resume", "job", "--concurrency", "0"), "concurrency"),
        (("fork", "job", "job"), "already exists"),
        (("fork", "job", "--at", "99"), "no position 99"),
    ]:
        assert cli(*arguments).is_refusal(words)
    assert cli("show", "job", "--json").json == before
    assert cli("approve", "job", "1", *TOOLS).status == 0
    assert cli("approve", "job", "1", *TOOLS).is_refusal("already been decided")
    assert cli("approve", "job", "--all", *TOOLS).is_refusal("No call")
    assert executions() == ["refund 1"]


def test_a_result_that_cannot_be_represented(job):
    outcome = job("await tools.socketLike()")
    assert outcome.status == 1
    assert "socket_like ran, but its result cannot be passed" in outcome.err

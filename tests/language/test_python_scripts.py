"""Python scripts as models write them."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from forkpoint.driver.results import result_json

MAIN = "async def main():\n    return await tools.add(1, 2)\n"

THREES = [
    "1 + 2",
    "x = 1\nif x:\n    x + 2\nelse:\n    0",
    "try:\n    1 / 0\nexcept ZeroDivisionError:\n    3",
    "return 3\nraise ValueError",
    "for a in range(9):\n  while True:\n    try:\n      if a == 3: return a\n    except: pass\n    break\n0",
    "from __future__ import annotations\nfrom math import *\nn: Missing = 3\n"
    "with memoryview(b''):\n  return n",
    "await tools.add(a=1, b=2)",
    "await tools.add(1, b=2)",
    "await tools.add({'a': 2})",
    "await add(2)",
    "await tools.sum(2) * sum([1])",
    "await tools['a-b'](2) * await tools.a_b(0)",
    "from tools import add as plus\nawait plus(2)",
    "(await tools.echo({'v': 3}))['v']",
    "tools.add(2)",
    "```python\nawait add(2)\n```",
    "Here's how:\n\n  ```py\n  a = 1\n  ```\nIt prints:\n```text\n?\n```\n```python\na + 2```",
    "```python 1 + 2```",
    "1 + 2\n```",
    "text = '''\n```python\nraise ValueError\n```\n'''\n3",
    "    a = 1\r\n    a + 2",
    f"{MAIN}main()",
    f"import asyncio\n{MAIN}if __name__ == '__main__':\n    asyncio.run(main())",
    f"{MAIN}def start():\n    return asyncio.run(main())\ndef outer():\n"
    "    return [start() for _ in 'a'][0]\nouter()",
    f"from asyncio import run as go\n{MAIN}class Job:\n    def work(self):\n"
    "        return go(main())\nJob().work()",
    f"{MAIN}async def outer():\n    return asyncio.run(main())\nawait outer()",
    f"{MAIN}loop = asyncio.new_event_loop()\nv = loop.run_until_complete(main())\nloop.close()\nv",
    f"{MAIN}with asyncio.Runner() as runner:\n    runner.run(main())",
    "async def pure():\n    return 3\n(lambda: asyncio.run(pure()))()",
    "async with asyncio.TaskGroup() as group:\n    t = group.create_task(add(2))\nt.result()",
    "try:\n    await asyncio.wait_for(asyncio.sleep(99), 0.01)\nexcept TimeoutError:\n    3",
    "gate = asyncio.Semaphore(2)\nasync def one(n):\n    async with gate:\n        return await add(n, 0)\n"
    "sum([await each for each in asyncio.as_completed(map(one, range(3)))])",
    "async def count():\n    for n in range(3):\n        yield await add(n, 0)\n"
    "sum([n async for n in count()])",
    "await asyncio.to_thread(len, 'abc')",
    "await asyncio.to_thread(lambda: asyncio.run(add(2)))",
    "t = asyncio.create_task(add(2))\nwhile not t.done():\n    await asyncio.sleep(0)\nawait t",
    "t = asyncio.create_task(asyncio.sleep(0.05, 3))\nwhile not t.done():\n"
    "    await asyncio.sleep(0)\nawait t",
    "try:\n    await fail('no')\nexcept ToolError as error:\n    len(error.tool) - len(str(error)) + 1",
    "import pickle, dataclasses\n@dataclasses.dataclass\nclass A:\n    n: int\n"
    "pickle.loads(pickle.dumps(A(3))).n",
    "import inspect\ninspect.iscoroutinefunction(tools.add) + 2",
    "len(t'{1}{2}'.strings)",
]


@pytest.mark.parametrize("code", THREES)
async def test_a_script_gives_its_result(shop, code):
    result = await shop.run(code)
    assert (result.value, result.notes) == (3, []), str(result)


async def test_names_functions_and_tasks_stay_from_script_to_script(shop):
    first = (
        f"{MAIN}def start():\n    return asyncio.run(main())\n"
        "task = asyncio.create_task(asyncio.sleep(0.02, 4))"
    )
    assert (
        await shop.run(first, "tools = add = 0", "del add\nstart() + await task + await add(0)")
    ).value == 8


async def test_code_that_does_not_lead_to_asyncio_run_stays_as_it_was_written(shop):
    code = """
def numbers():
    yield asyncio.run(add(1))
def squares(n):
    return [each * each for each in range(n)]
rows = asyncio.run(echo([1, 2]))
def total():
    return sum(row for row in rows)
[squares(n) for n in numbers()], total(), [hasattr(f, "__wrapped__") for f in (numbers, squares, total)]"""
    assert (await shop.run(code)).value == [[[0, 1]], 3, [True, False, False]]


async def test_output_and_exit(shop):
    code = (
        "import sys, logging\nprint('é', 1)\nlogging.warning('w')\nsys.stdout.close()\nsys.exit(0)\nprint(2)"
    )
    assert str(await shop.run(code)) == "<stdout>\né 1\nWARNING:root:w\n</stdout>\n<result>None</result>"
    assert (await shop.run("exit(2)")).error.type == "SystemExit"
    assert (await shop.run("import io, sys\nsys.stdout = io.StringIO()", "print(1)")).stdout == "1\n"


@pytest.mark.parametrize(
    ("code", "type", "advice"),
    [
        ("r = tools.echo(1)\nr['a']", "TypeError", "needs `await`"),
        ("await tools.add(tools.add(1))", "TypeError", "has not been awaited"),
        (
            "await echo(1)\nfor n in range(2):\n    tools.echo(n)\n0",
            "SyntaxError",
            "Write: await tools.echo(...)",
        ),
        ("def f():\n    await echo(1)", "SyntaxError", "async def"),
        ("calls = [tools.echo(1)]\n0", None, "Write: await tools.echo(...)"),
        ("[tools.echo(1)] and 0", None, "Write: await tools.echo(...)"),
        (f"{MAIN}main()\n0", None, "Write: await main(...)"),
        ("open('a.csv')", "OSError", "through a tool"),
        ("import pathlib\npathlib.Path('a').read_text()", "OSError", "through a tool"),
        ("import os\nos.listdir('.')", "FileNotFoundError", "through a tool"),
        ("input('name?')", "EOFError", "get it from a tool"),
        ("import sys\nsys.stdin.read()", "EOFError", "get it from a tool"),
        ("import requests", "ModuleNotFoundError", "call a tool, or use the sandbox"),
        ("import ssl", "ModuleNotFoundError", "not available here"),
        ("import socket\nsocket.socket()", "OSError", "no network"),
        ("import subprocess\nsubprocess.run(['ls'])", "OSError", "cannot start programs"),
        ("import threading\nthreading.Thread(target=print).start()", "RuntimeError", "asyncio.gather"),
        ("(await orders())[0].total", "AttributeError", "write ['total']"),
        ("json.dumps(1)", "NameError", "forget to import 'json'"),
        ("await tools.ecko()", "NameError", "Did you mean tools.echo"),
        ("await add(1, 2, 3)", "TypeError", "add(a, b) takes 2"),
        ("await add(a='x')", "TypeError", "Bad arguments"),
        ("await echo({'rows': [1, print]})", "TypeError", "args['v']['rows'][1] cannot be passed"),
        (
            "import re\nre.sub('a', lambda _: asyncio.run(echo(1)), 'a')",
            "RuntimeError",
            "Make that function `async def`",
        ),
        (
            "async def f():\n    await asyncio.gather(echo(1))\n"
            "class A:\n    def __neg__(self):\n        asyncio.run(f())\n-A()",
            "RuntimeError",
            "`await`",
        ),
        ("await asyncio.Event().wait()", "Deadlock", "no call or timer"),
        (
            "async with asyncio.TaskGroup() as g:\n    g.create_task(fail('no'))",
            "ExceptionGroup",
            "ToolError: no (line 2)",
        ),
        ("t = asyncio.create_task(fail('no'))", None, "nothing awaited failed: ToolError: no"),
        ("asyncio.create_task(fail('no'))\n0", None, "nothing awaited failed: ToolError: no"),
        (
            "await asyncio.wait([asyncio.create_task(asyncio.wait_for(slow(0.1), 0.001))])",
            None,
            "ran on and finished",
        ),
        ("const n = await tools.add({a: 1});", "SyntaxError", "not JavaScript"),
        ("add = await add(1)\nawait add(2)", "TypeError", "Write: await tools.add(...)"),
        ("async def f():\n    add = await add(1)\nawait f()", "UnboundLocalError", "hides the tool"),
        ("x = (1,\n2 3)", "SyntaxError", "line 2\n    2 3)</error>"),
        ("import os\nos.system('ls')", "AttributeError", "cannot start programs"),
        ("import sqlite3\nsqlite3.connect('a.db')", "OperationalError", ":memory:"),
        ("a = '\0'", "SyntaxError", "null bytes"),
    ],
)
async def test_a_mistake_gets_a_message_that_fixes_the_script(shop, code, type, advice):
    result = await shop.run(code)
    assert (result.error and result.error.type, advice in str(result), shop.ran) == (type, True, []), str(
        result
    )


@pytest.mark.parametrize(
    ("forgetful", "corrected"),
    [
        ("r = echo(1)", "r = await echo(1)"),
        ("r = [echo(n) for n in (1, 2)]", "r = [await echo(1)]"),
        ("async def f():\n    await echo(1)\nr = f()", "r = await f()"),
        ("await asyncio.wait([echo(1)])", "import gc\ngc.collect()\nawait echo(1)"),
    ],
)
async def test_a_script_that_awaits_a_forgotten_call_is_not_told_to_make_it_again(shop, forgetful, corrected):
    result = await shop.run(forgetful, corrected)
    assert (result.status, result.notes, shop.ran) == ("done", [], [1])


async def test_a_traceback_has_only_the_scripts_own_lines(shop):
    result = await shop.run(
        "import json\ndef read(text):\n    return json.loads(text)", "```py\n\nread('{')\n```"
    )
    assert result.error.stack.splitlines() == [
        '  File "<script 2>", line 3, in <module>',
        "    read('{')",
        '  File "<script 1>", line 3, in read',
        "    return json.loads(text)",
    ]


async def test_the_1500th_call_fails_at_its_own_line(shop):
    code = "calls = [add(n) for n in range(1499)]\ncalls.append(fail('no'))\nawait asyncio.gather(*calls)"
    assert (await shop.run(code)).error.stack.splitlines()[-2] == '  File "<script 1>", line 2, in <module>'


async def test_values_keep_the_types_that_the_tool_declares(shop):
    code = """
from datetime import *
from decimal import Decimal
from uuid import UUID
[order] = await orders()
assert order == {"id": UUID(int=1), "total": Decimal("19.99"), "due": date(2024, 3, 5), "code": "7",
    "parts": [{"id": UUID(int=2), "total": Decimal("0.10"), "due": None, "code": "19.99", "parts": []}]}
sent = [Decimal("1.10"), datetime(2024, 3, 5, 6, tzinfo=UTC), timedelta(hours=2), b"\\x89PNG"]
got = await typed(*sent)
assert got == [sent[0], {"at": sent[1]}, *sent[2:]], got
odd = [2**70, float("inf"), b"\\0", "\\ud800", {"$fp": 1}, -0.0, None]
assert await echo(odd) == odd
odd, {1: (2, {3})}
"""
    result = await shop.run(code)
    assert result.value == [[2**70, float("inf"), b"\0", "\ud800", {"$fp": 1}, 0, None], {"1": [2, [3]]}], (
        str(result)
    )


async def test_a_result_keeps_its_decimals_and_dates_and_is_still_json(shop, tmp_path):
    code = """
import datetime
[order] = await orders()
[order["total"], {"due": order["due"]}, order["id"], datetime.datetime(2024, 3, 5, 6, tzinfo=datetime.UTC),
    datetime.time(1, 2), datetime.timedelta(hours=1), "19.99"]"""
    await shop.run(code, name="run", store=tmp_path / "runs.db")
    async with shop.interpreter("run", store=tmp_path / "runs.db") as py:
        result = await py.resume()
    assert result.value == [
        *(Decimal("19.99"), {"due": date(2024, 3, 5)}, UUID(int=1), datetime(2024, 3, 5, 6, tzinfo=UTC)),
        *(time(1, 2), timedelta(hours=1), "19.99"),
    ]
    assert result_json(result)["value"] == [
        *("19.99", {"due": "2024-03-05"}, str(UUID(int=1)), "2024-03-05T06:00:00+00:00"),
        *("01:02:00", 3600, "19.99"),
    ]


async def test_a_result_that_cannot_cross_is_its_printed_text(shop):
    assert (await shop.run("len")).value == "<built-in function len>"
    assert (await shop.run("a = []\na.append(a)\na")).value == "[[...]]"


async def test_the_library(shop):
    code = """
import csv, datetime, decimal, gzip, hashlib, io, re, sqlite3, tomllib, zoneinfo
import xml.etree.ElementTree as tree
db = sqlite3.connect(":memory:")
db.execute("create table t(name, n)")
db.executemany("insert into t values (?, ?)", csv.reader(io.StringIO('a,1\\n"b,c",2')))
summer = datetime.datetime(2024, 7, 1, 12, tzinfo=datetime.UTC)
summer = summer.astimezone(zoneinfo.ZoneInfo("America/New_York"))
[
    db.execute("select group_concat(name), sum(n), date('now') > '2024' from t").fetchone(),
    f"{summer:%H:%M %Z}", "Europe/Paris" in zoneinfo.available_timezones(),
    str(decimal.Decimal(1) / 3), re.sub(r"\\d+", "#", "é12"), gzip.decompress(gzip.compress(b"a")),
    hashlib.sha256(b"").hexdigest()[:8], tomllib.loads("a = 1"), tree.fromstring("<a>b</a>").text,
]
"""
    result = await shop.run(code)
    assert result.value == [
        *(["a,b,c", 3, 1], "08:00 EDT", True, f"0.{'3' * 28}", "é#", b"a", "e3b0c442", {"a": 1}, "b")
    ], str(result)

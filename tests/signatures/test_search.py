"""Finding tools, and what a prompt shows when they are many. `benchmarks.search` tries real servers."""

import dataclasses
import os
import subprocess
import sys

import pytest

from forkpoint import Interpreter, UsageError, with_search
from forkpoint.agents import ScriptTool
from forkpoint.tools.catalog import Catalog, length
from forkpoint.tools.tool import Tool
from forkpoint.tools.toolbox import Toolbox

TEXT = {"type": "string"}


def described(name, description="", returns=None, **fields):
    return Tool(
        name=name, invoke=None, description=description, schemas=lambda: ({"properties": fields}, returns)
    )


TOOLS = [
    described("export_report", "Exports a report.", format={"enum": ["xlsx", "parquet"]}),
    described("get_order", "One order.", id=TEXT | {"description": "The number on the packing slip."}),
    described("get_customer", "One customer.", {"properties": {"loyaltyTier": TEXT}}),
    described("ship", "Ships.", to={"oneOf": [{"items": {"properties": {"postcode": TEXT}}}, TEXT]}),
    described("create_directory", "Creates a directory."),
    described("delete_directory", "Deletes a directory."),
    described("list_directories", "Lists directories."),
    described("list_issues", "Lists issues.", state={"enum": ["open", "closed"]}),
    described("create_issue", "Creates an issue."),
    described("tenki", "明日の天気予報を返します。"),
    described("cv", "Parses a résumé."),
]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("parquet", "export_report"),
        ("packing slips", "get_order"),
        ("loyalty tier", "get_customer"),
        ("postcode", "ship"),
        ("make a new folder", "create_directory"),
        ("how do I get rid of a folder?", "delete_directory"),
        ("folder remove", "delete_directory"),
        ("which folders are there", "list_directories"),
        ("open an issue", "create_issue"),
        ("show open issues", "list_issues"),
        ("shipping", "ship"),
        ("天気", "tenki"),
        ("RESUME", "cv"),
        ("tools.getOrder", "get_order"),
        ("what is a zebra", None),
        ("the of", None),
        ("\ud800\0(" * 10**5, None),
    ],
    ids=lambda each: ascii(each)[:30],
)
async def test_plain_words_find_the_tool(query, best):
    assert next(iter(await Catalog(Toolbox(TOOLS)).find(query)), None) == best


async def test_a_definition_that_a_tool_does_not_use_is_not_searched():
    schema = {"properties": {}, "$defs": {"Other": {"enum": ["zebra"]}}}
    assert (
        await Catalog(Toolbox([Tool(name="f", invoke=None, schemas=lambda: (schema, None))])).find("zebra")
        == []
    )


def test_the_order_is_the_same_in_any_process_and_for_any_order_of_tools():
    program = """
import sys
from forkpoint.tools.search.index import Index, Parts
words = "get list make file row user page note".split()
triples = zip(words * 3, words[1:] * 3, words[3:] * 5)
tools = [Parts(f"{a}_{b}", f"{b} {a}", "", c, "", "") for a, b, c in triples]
print(Index(tools[::int(sys.argv[1])]).rank("show files, rows and users on a page"))"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program, step], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for step, seed in (("1", "1"), ("-1", "2"))
    )
    assert first == second and first.count(b",") > 10


def by_parquet(query, tools):
    return [name for name, text in tools.items() if "parquet" in text]


async def by_parquet_later(query, tools):
    return by_parquet(query, tools)


FIND = "(await tools.searchTools({query: 'a spreadsheet'})).map(each => each.name)"


@pytest.mark.parametrize("ranker", [by_parquet, by_parquet_later])
async def test_a_ranker_of_ones_own(ranker):
    async with Interpreter(tools=with_search(with_search(TOOLS), ranker=ranker)) as js:
        assert (await js.run(FIND)).value == ["export_report"]
        assert (await js.run("(await tools.searchTools({query: 'ship'}))[0].name")).value == "ship"


async def test_a_script_tool_keeps_the_ranker_when_it_widens_the_search():
    many = [described(f"task_{n}", "Does a task. " * 9) for n in range(99)]
    async with ScriptTool(tools=[*with_search(many, ranker=by_parquet), *TOOLS]) as scripts:
        assert (await scripts.call({"code": FIND}, session="s", call_id="1")).value == ["export_report"]


@pytest.mark.parametrize(
    ("ranker", "words"),
    [
        (lambda query, tools: 1 / 0, "The ranker failed: ZeroDivisionError"),
        (lambda query, tools: None, "must return names of tools, best first, not None"),
        (lambda query, tools: [("ship", 0.9)], "not ('ship', 0.9)"),
    ],
)
async def test_a_faulty_ranker_is_named(ranker, words):
    async with Interpreter(tools=with_search(TOOLS, ranker=ranker)) as js:
        assert words in (await js.run(FIND)).error.message


def test_a_ranker_that_cannot_be_used_is_refused():
    with pytest.raises(UsageError, match="ranker is a function"):
        with_search(TOOLS, ranker="bm25")
    with pytest.raises(UsageError, match="would not be used"):
        with_search([described("search_tools")], ranker=by_parquet)


def server(name, count):
    about = "Reads one kind of file. " + "It has much more to say. " * 20
    size = {"type": "integer", "default": 500, "description": "How many."}
    return [described(f"{name}.read_{n}", about, size=size) for n in range(count)]


@pytest.mark.parametrize("language", ["javascript", "python"])
def test_an_overview_has_the_most_that_fits(language):
    def overview(tools, room=6000):
        toolbox = Toolbox(with_search(tools))
        text = Catalog(toolbox, language).overview(room)
        assert length(text) <= room
        named = [toolbox.callee(each.name, language).removeprefix("tools.") in text for each in tools]
        return text, named

    text, named = overview(server("files", 3))
    assert all(named) and "much more" in text and "How many." in text
    text, named = overview(server("files", 14))
    assert all(named) and "one kind of file." in text and "500" in text and "much more" not in text
    text, named = overview(server("files", 200))
    assert all(named) and "one kind" not in text
    text, named = overview([*server("crm", 900), *server("files", 14)])
    assert all(named[900:]) and "crm (900): " in text
    text, named = overview([each for n in range(300) for each in server(f"𝓈{n}", 1)], 1000)
    assert "There are 301 tools" in text and "and more" in text


def test_a_tool_that_the_search_does_not_know_is_shown_whole():
    own = dataclasses.replace(TOOLS[1], name="own")
    text = Catalog(Toolbox([*with_search(server("crm", 900)), own])).overview()
    assert "packing slip" in text and "crm (900)" in text

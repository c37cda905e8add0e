"""What is not supported says so, and no global stands in the way of a script's own names."""

from forkpoint import Interpreter
from tests.globals.reference import evaluate

REFUSALS = {
    "require('fs')": "tools",
    "await fetch('/orders')": "tools",
    "process.env.HOME": "tools",
    "new XMLHttpRequest()": "tools",
    "Deno.args": "tools",
    "document.title": "tools",
    "crypto.subtle.importKey()": "crypto.subtle.importKey",
    "/(a)/.test('a') && RegExp.$1": "match",
    "new TextDecoder('shift_jis')": "shift_jis",
    "(1).toLocaleString('de-LU')": "de-LU",
    "(1).toLocaleString('en-US-u-nu-arab')": "en-US-u-nu-arab",
    "[1].toLocaleString('th')": '"th"',
    "'I'.toLocaleLowerCase('lt')": '"lt"',
    "'a'.localeCompare('b', ['hu', 'en'])": '"hu"',
    "'a'.localeCompare('b', 'en', {natural: true})": "natural",
    "(1).toLocaleString('en', {style: 'unit', unit: 'parsec'})": "parsec",
    "(1).toLocaleString('en', {roundingIncrement: 5})": "roundingIncrement",
    "new Date().toLocaleString('en-US', {timeZone: 'Asia/Kyoto'})": "Asia/Kyoto",
    "new Date().toLocaleString('en-US', {calendar: 'hebrew'})": "hebrew",
    "new Date().toLocaleString('en-US', {year: 'numeric', day: 'numeric'})": "year and day",
    "new Intl.DateTimeFormat().formatRange(0, 1)": "formatRange",
    "new Intl.Segmenter('en')": "Segmenter",
    "'中'.localeCompare('文', 'zh')": "locale zh",
}


async def test_a_refusal_names_its_cause() -> None:
    async with Interpreter() as js:
        for code, word in REFUSALS.items():
            error = (await js.run(code)).error
            assert error is not None, code
            assert word in error.message, code


async def test_a_script_may_take_the_name_of_a_global() -> None:
    code = """
        const process = (x) => x + 1; var URL = "u"; function fetch() { return "f" }
        class Buffer {}; let document; crypto = 5;
        [process(1), URL, fetch(), Buffer.name, typeof document, crypto]"""
    assert await evaluate(code) == [2, "u", "f", "Buffer", "undefined", 5]


async def test_commonjs_habits_work() -> None:
    code = "let ran = false; module.exports = {a: 1}; if (require.main === module) ran = true; ran"
    assert await evaluate(code) is True


async def test_globals_load_after_a_script_took_the_names_they_use() -> None:
    code = """
        const date = new Date(0), names = "escape unescape atob btoa parseInt encodeURIComponent " +
            "decodeURIComponent Array Boolean Date Iterator JSON Map Math Number Object Set String Symbol";
        for (const name of names.split(" ")) globalThis[name] = null;
        console.table([{a: 1}]);
        [new URL("http://é.com/é?a=%ff").href, new TextDecoder().decode(Buffer.from("é")),
            crypto.randomUUID().length, structuredClone([[1]]), (1e3).toLocaleString(),
            date.toLocaleDateString(), ["f", "é"].sort(new Intl.Collator().compare)]"""
    expected = ["http://xn--9ca.com/%C3%A9?a=%ff", "é", 36, [[1]], "1,000", "1/1/1970", ["é", "f"]]
    assert await evaluate(code) == expected


async def test_a_note_explains_a_terse_error() -> None:
    async def lookup() -> None: ...

    async with Interpreter(tools=[lookup]) as js:
        for code, words in {
            "lookup()": "tools.lookup",
            "[].nope()": "missing await",
            "Math.max(...Array(1e6))": "reduce",
            "throw new Error('a', {cause: new TypeError('root')})": "TypeError: root",
            "await Promise.any([Promise.reject('first')])": "first",
        }.items():
            assert words in (await js.run(code)).notes[0]

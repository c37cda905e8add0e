"""A script whose work is all inside a function runs once, or says that it did not."""

import pytest

from forkpoint import Interpreter

BODY = "{ return await tools.pay({order: 7}) }"


async def run(source, **options):
    paid = []

    async def pay(order: int) -> str:
        paid.append(order)
        return "paid"

    async with Interpreter(tools=[pay], **options) as interpreter:
        result = await interpreter.run(source)
    assert result.error is None, str(result)
    return paid, result


@pytest.mark.parametrize(
    "source",
    [
        f"async () => {BODY}",
        f"// Pay.\n(async (): Promise<string> => {BODY});",
        f"```js\nasync function () {BODY}\n```",
        f"(async function main() {BODY})",
        "() => tools.pay({order: 7})",
        "const order = 7;\nasync (retries = 1) => pay()\nfunction pay() { return tools.pay({order}) }",
        f"export default async () => {BODY}",
        f"export default async function () {BODY}",
        f"export default async function run() {BODY}\nconst later = 1",
        f"const run = async () => {BODY}\nexport default run",
        f"export default async function main() {BODY}\nawait main()",
        f"async function main() {BODY}\nconst outcome = await main()\nexport default main\noutcome",
        f"async function main() {BODY}\nmain()",
        f"(async () => {BODY})()",
    ],
)
async def test_it_runs_once(source):
    paid, result = await run(source)
    assert (paid, result.value, list(result.notes)) == ([7], "paid", [])


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (f"async function main() {BODY}", "await main()"),
        (f"async function payAll() {BODY}", "await payAll()"),
        (f"const a = 1\nconst main = async () => {BODY}\n// main()\nconsole.log('main')", "await main()"),
        (f"export async function main(input) {BODY}", "await main(...)"),
        (f"export default async function run(input) {BODY}", "await run(...)"),
        (f"async ({{tools}}) => {BODY}", "body alone"),
        (f"module.exports = async () => {BODY}", "body alone"),
    ],
)
async def test_it_says_that_it_did_not_run(source, advice):
    paid, result = await run(source)
    assert not paid
    assert "none of its code ran" in result.notes[0]
    assert advice in result.notes[0]


async def test_helpers_for_later_scripts_are_only_defined():
    _, result = await run("function double(n) { return n * 2 }")
    assert result.notes[0].startswith("Defined double. ")


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("async def main():\n    await tools.pay(order=7)", "await main()"),
        ("import json\nasync def pay_all():\n    await tools.pay(order=7)", "await pay_all()"),
        ("a = 1\ndef main(argv):\n    main([])\nprint('main')", "main(...)"),
        ("async def main():\n    pass\nawait main()", None),
        ("def double(n):\n    return n * 2", None),
    ],
)
async def test_python_says_so_too(source, advice):
    paid, result = await run(source, language="python")
    assert not paid
    assert [note.rpartition("send: ")[2] for note in result.notes] == ([advice] if advice else [])

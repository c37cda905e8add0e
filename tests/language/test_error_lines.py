import pytest

from forkpoint import Interpreter
from forkpoint.journal import Budget, Surface
from forkpoint.languages import registry
from forkpoint.languages.protocol import Start
from tests.cases import script_cases

# The failure is on the line marked with /*!*/.
FAILING = [
    "o.a.b /*!*/",
    "const y = o.a.b /*!*/",
    "let y = o['a']['b'] /*!*/",
    "var y = missing /*!*/",
    "return o.a.b /*!*/",
    "if (o.a.b) {} /*!*/",
    "for (const a of o.a) {} /*!*/",
    "for (let i = o.a.b; ;) {} /*!*/",
    "while (o.a.b) {} /*!*/",
    "switch (o.a.b) {} /*!*/",
    "const {a} = o.a /*!*/",
    "throw new Error('x') /*!*/",
    "const y = {\n  first: 1,\n  second: o.a.b, /*!*/\n}",
    "const y = [\n  1,\n  o.a.b + 1, /*!*/\n]",
    "Math.max(\n  1,\n  o.a.b /*!*/\n)",
    "const y = [1].map(x =>\n  `${x.a.b}`) /*!*/",
    "const y: number = (o as any).a!.b /*!*/",
    "if (o) {\n\n  const y = o.a.b /*!*/\n}",
]
PLACES = {
    "top level": "const o = {};\nMath.abs(1);\n\n%s",
    "function": "function f(o) {\n  Math.abs(1);\n\n  %s\n}\nf({})",
    "fence, after an await": "Here:\n```js\nconst o = {};\nawait 0;\n\n%s\n;0\n```",
}


@pytest.mark.parametrize("place", PLACES)
async def test_an_error_points_at_the_line_that_was_written(place):
    async with Interpreter() as js:
        for failing in FAILING:
            code = PLACES[place] % failing
            line = code[: code.index("/*!*/")].count("\n") + 1
            assert f"script:{line}:" in (await js.run(code)).error.stack.splitlines()[0], code


async def test_a_syntax_error_runs_nothing_and_names_its_line():
    async with Interpreter() as js:
        for broken in ("let a b", "{ let a; let a }", "break;"):
            result = await js.run(f"globalThis.ran = true\n\n{broken}")
            assert result.error.type == "SyntaxError"
            assert "script:3:" in result.error.stack
        assert (await js.run("typeof ran")).value == "undefined"


@pytest.mark.parametrize("call", ["fail({message: 'no'})", "fail({wrong: 1})", "unknown()"])
@pytest.mark.parametrize("calls_before", [0, 100])
async def test_a_failed_call_points_at_its_line(call, calls_before):
    code = f"for (let v = 0; v < {calls_before}; v++) await tools.echo({{v}});\n\nawait tools.{call}"
    async with Interpreter(tools=script_cases.make_tools()) as js:
        tool, line = (await js.run(code)).error.stack.splitlines()
    assert tool == f"    at tool {call.partition('(')[0]}"
    assert line.startswith("    at script:3:")


# Each makes one call, on the line marked with /*!*/.
CALLS = [
    "await tools.fail({message: 'no'}) /*!*/",
    "await tools['fail']( /*!*/\n  {message: 'no'}, // why\n)",
    "await tools.fail() /*!*/",
    "await tools.fail( /*!*/\n  ({message: 'no'} as any).missing\n)",
    "await tools.fail(...[{message: 'no'}]) /*!*/",
    "const {fail} = tools\nawait fail({message: 'no'}) /*!*/",
    "await Promise.all([{message: 'no'}].map(tools.fail)) /*!*/",
    "async function inner() {\n  return tools.fail({message: 'no'}) /*!*/\n}\nawait inner()",
]


@pytest.mark.parametrize("call", CALLS)
async def test_every_call_has_its_line_and_so_has_the_failure_of_the_1500th(call):
    code = f"await tools.fail({{}}).catch(() => 0)\nfor (let v = 0; v < 1498; v++) tools.echo({{v}});\n{call}"
    line = code[: code.index("/*!*/")].count("\n") + 1
    async with Interpreter(tools=script_cases.make_tools()) as js:
        assert f"script:{line}:" in (await js.run(code)).error.stack.splitlines()[1]
    assert [ask.line for ask in asked(code.replace("await tools.fail({})", "tools.fail({})"))] == [
        1,
        *[2] * 1498,
        line,
    ]


def asked(source, id=None):
    runtime = registry.runtime(id or registry.latest())
    machine = runtime.machine()
    budget = Budget(10**10, 2**26, None, 99, False)
    list(machine.feed(Start(0, "", runtime.rewrite(source), budget, Surface({"echo": "echo"}, []), 1)))
    return machine.asked


@pytest.mark.parametrize(
    "code",
    [
        "const tools = {count: (...all) => all.length}; tools.count(1)",
        "tools.count = (...all) => all.length; tools.count(1)",
        "(({tools}) => tools.count(1))({['tools']: {count: (...all) => all.length}})",
    ],
)
async def test_a_function_of_the_scripts_own_gets_only_its_arguments(code):
    async with Interpreter() as js:
        assert (await js.run(code)).value == 1


def test_the_first_runtime_reports_no_line():
    assert [ask.line for ask in asked("tools.echo()", registry.known()[0])] == [None]

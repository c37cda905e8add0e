"""Uses an installed forkpoint with one extra, in an empty folder: `python -I smoke.py EXTRA POSTGRES`."""

import asyncio
import importlib
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import forkpoint
from forkpoint.sandbox import Sandbox

COMMAND = str(Path(sys.executable).with_name("forkpoint"))
ROOT = Path(__file__).parents[2]


def core():
    Path("tools.py").write_text("def double(n: int) -> int:\n    return 2 * n\n")
    Path("job.js").write_text("const n: number = await tools.double({n: 21}); n.toLocaleString('en-US')")
    output = subprocess.check_output(
        [COMMAND, "run", "job.js", "--tools", "tools.py", "--name", "a", "--json"]
    )
    assert json.loads(output)["value"] == "42"


def python():
    code = "import zoneinfo\nawait asyncio.sleep(0, zoneinfo.ZoneInfo('Asia/Tokyo').key)"
    assert asyncio.run(forkpoint.Interpreter(language="python").run(code)).value == "Asia/Tokyo"


async def sandbox():
    async with Sandbox() as box:
        await box.python("x = 42")
        async with await box.fork() as branch:
            assert (await branch.python("x")).value == 42


def missing_extras():
    assert "[server]" in subprocess.run([COMMAND, "serve"], capture_output=True, text=True, timeout=60).stderr
    for extra in ("langchain", "temporal", "mcp", "pydantic-ai", "openai-agents"):
        try:
            importlib.import_module(f"forkpoint.{extra.replace('-', '_')}")
        except forkpoint.MissingExtraError as error:
            assert f"[{extra}]" in str(error)
        else:
            raise AssertionError(f"{extra} is installed")


def postgres():
    run = [COMMAND, "run", "job.js", "--tools", "tools.py", "--name", "a", "--store", sys.argv[2]]
    assert subprocess.check_output(run, text=True).strip() == "42"


def agent_on_postgres():
    """It takes two extras together."""
    from tests.branching.endpoint import serving

    with serving() as scripted:
        run = [COMMAND, "agent", "6 * 7", "--store", sys.argv[2], *scripted.options]
        environment = os.environ | {"no_proxy": "127.0.0.1"}
        assert subprocess.check_output(run, env=environment, stderr=subprocess.DEVNULL).strip() == b"42"


def langchain():
    subprocess.run([COMMAND, "demo"], check=True, stdout=subprocess.DEVNULL)
    assert list(Path("results").glob("*/timeline.json"))
    subprocess.run(
        [sys.executable, ROOT / "examples/classify_records.py"], check=True, stdout=subprocess.DEVNULL
    )


def temporal():
    from tests.temporal.server import dev_server

    async def run_on_a_worker():
        async with dev_server() as address:
            with subprocess.Popen(
                [COMMAND, "worker", "--tools", "tools.py", "--temporal", address]
            ) as worker:
                try:
                    run = [COMMAND, "run", "job.js", "--name", "a", "--temporal", address]
                    return subprocess.check_output(run, text=True, timeout=120)
                finally:
                    worker.kill()

    assert asyncio.run(run_on_a_worker()).strip() == "42"


def mcp():
    from forkpoint.mcp import mcp_tools

    async def call_our_own_server():
        launch = "from forkpoint.cli import main; import sys; sys.argv[1:] = ['mcp']; main()"
        config = {"mcpServers": {"inner": {"command": sys.executable, "args": ["-c", launch]}}}
        async with mcp_tools(config) as tools, forkpoint.Interpreter(tools=tools) as js:
            return await js.run("await tools.innerEval({code: '6 * 7'})")

    assert "42" in str(asyncio.run(call_our_own_server()))


def double(n: int) -> int:
    return 2 * n


def pydantic_ai():
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from forkpoint.pydantic_ai import CodeMode

    def scripted(messages, info):
        call = ToolCallPart("run_code", {"code": "await double(n=21)"})
        return ModelResponse([TextPart(messages[-1].parts[0].content) if len(messages) > 1 else call])

    agent = Agent(FunctionModel(scripted), tools=[double], capabilities=[CodeMode(store="runs.db")])
    assert agent.run_sync("Double 21.").output == "<result>42</result>"


def openai_agents():
    from agents import Agent, Runner, function_tool, set_trace_processors
    from agents.testing import ScriptedModel, assistant_message, function_call

    from forkpoint.openai_agents import code_mode

    set_trace_processors([])
    call = function_call("run_code", {"code": "await tools.double({n: 21})"}, call_id="1")
    scripted = ScriptedModel([[call], [assistant_message("Done.")]])
    agent = code_mode(Agent("doubler", model=scripted, tools=[function_tool(double)]), store="runs.db")
    assert Runner.run_sync(agent, "Double 21.").new_items[1].output.startswith("<result>42</result>")


def server():
    serve = [COMMAND, "serve", "--port", "0", "--store", "served.db"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(serve, env=os.environ | {"FORKPOINT_TOKEN": "t" * 32}, **options) as process:
        try:
            url = next(line for line in process.stdout if "Listening on" in line).split()[-1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"<html" in direct.open(url).read()
            create = urllib.request.Request(f"{url}/v1/runs", b"{}", {"Authorization": f"Bearer {'t' * 32}"})
            assert direct.open(create).status == 201
        finally:
            process.kill()


if __name__ == "__main__":
    assert ROOT not in Path(forkpoint.__file__).parents, "this is the checkout, not an install"
    extras = {"python": python, "langchain": langchain, "temporal": temporal, "mcp": mcp, "server": server}
    extras |= {"postgres": postgres, "pydantic-ai": pydantic_ai, "openai-agents": openai_agents}
    uses = {name: [use] for name, use in extras.items()}
    uses |= {"": [missing_extras], "all": [*extras.values(), agent_on_postgres]}
    sys.path.append(str(ROOT))
    core()
    if sys.platform == "linux":
        asyncio.run(sandbox())
    for use in uses[sys.argv[1]]:
        use()

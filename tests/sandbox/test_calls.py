"""Tool calls from bash, Python and node, and their approval."""

import asyncio
import json

import pytest

from forkpoint.errors import ConflictError, NotFoundError
from forkpoint.sandbox import Sandbox, SandboxLimits
from tests.needs import require
from tests.sandbox.support import shell, value

AWKWARD = 'it\'s "quoted" $(not run) `nor this` \\n %s\r\n\té 日本 🎉 \0 \u2028\n\n'

NODE_INPUT = "JSON.parse(fs.readFileSync('in'))"

# Each passes the JSON in the file `in` to `echo`, and writes the result to `out`.
ROUND_TRIPS = {
    "bash": 'tool_call echo "$(<in)" > out',
    "sh": "sh -c 'tool_call echo - < in > out'",
    "python": "python -c \"import json; open('out', 'w').write(tool_call('echo', json.load(open('in'))))\"",
    "node": f"node -e \"toolCall('echo', {NODE_INPUT}).then(r => fs.writeFileSync('out', r))\"",
    "node-sync": f"node -e \"fs.writeFileSync('out', toolCallSync('echo', {NODE_INPUT}))\"",
}

# `meet` returns only once 10 calls are in it, so these finish only if they really are parallel.
FAN_OUTS = {
    "bash": """
        for i in $(seq 100); do tool_call meet '{"party": 10}' >> met & done
        for i in $(seq 10); do spawn_agent "job $i" > "agent$i" & done
        wait; grep -cx 10 met; cat agent7""",
    "python": """python - <<'END'
from concurrent.futures import ThreadPoolExecutor
from forkpoint_tools import spawn_agent, tool_call
with ThreadPoolExecutor(20) as pool:
    met = pool.map(lambda _: tool_call("meet", {"party": 10}), range(100))
    agents = list(pool.map(spawn_agent, [f"job {i}" for i in range(10)]))
print(list(met).count(10), agents[7], sep="\\n", end="")
END""",
    "node": """cat > fan.mjs <<'END'
const met = Promise.all(Array.from({length: 100}, () => toolCall("meet", {party: 10})));
const agents = await Promise.all(Array.from({length: 10}, (_, i) => spawnAgent(`job ${i}`)));
process.stdout.write(`${(await met).filter(n => n === 10).length}\\n${agents[7]}`);
END
node fan.mjs""",
}


@pytest.mark.parametrize("language", ROUND_TRIPS)
async def test_awkward_and_large_text_arrives_intact(box, language):
    if "node" in language:
        require("node")
    text = AWKWARD * 50_000
    await box.upload("in", json.dumps({"value": text}, ensure_ascii=False))
    await shell(box, ROUND_TRIPS[language])
    assert await box.download("out") == text.encode()


@pytest.mark.parametrize("language", FAN_OUTS)
async def test_a_hundred_calls_and_ten_agents_in_parallel(box, language):
    if "node" in language:
        require("node")
    assert await shell(box, FAN_OUTS[language]) == "100\ngeneral-purpose did job 7"


async def test_values_keep_their_types(box):
    data = {"n": 2**70, "text": "5", "list": [None, 1.5], "$fp": "int"}
    assert await value(box, f"tool_call('echo', {{'value': {data!r}}})") == data
    assert await value(box, "[tool_call('echo', {'value': v}) for v in (5, '5')]") == [5, "5"]
    assert json.loads(await shell(box, f"tool_call echo '{json.dumps({'value': data})}'")) == data


async def test_python_may_pass_numpys_numbers_and_is_told_what_json_cannot_hold(box, desk):
    code = "import numpy; tool_call('echo', {'value': [numpy.arange(3).max(), numpy.arange(2)]})"
    assert await value(box, code) == [2, [0, 1]]
    error = (await box.python("tool_call('echo', {'value': {1}})")).error
    assert (error.type, "JSON has no set" in error.message, len(desk.ran)) == ("RuntimeError", True, 1)


async def test_an_agents_description_is_plain_text(box):
    assert await shell(box, "spawn_agent $'say \"hi\"\\n\\\\' critic") == 'critic did say "hi"\n\\'
    assert await value(box, "spawn_agent('x', type='critic')") == "critic did x"


async def test_a_failure_in_bash_is_stderr_and_status_1(box, desk):
    for call, words in {
        "fail": "out of stock",
        "doubel": "doubel",
        """double '{"number": "many"}'""": "number",
        "double '{number: 1}'": "JSON",
        "double '[1]'": "object",
        "": "usage",
    }.items():
        result = await box.execute(f"set -euo pipefail; tool_call {call} 2>error")
        assert (result.exit_code, result.output, desk.ran) == (1, "", []), call
        assert words in (await box.download("error")).decode()


async def test_a_failure_is_an_exception_in_python(box):
    result = await box.python("tool_call('fail')")
    assert result.error.type == "RuntimeError"
    assert "out of stock" in result.error.message


async def test_a_failure_is_an_exception_in_node(box):
    require("node")
    script = """try { toolCallSync('fail') } catch (e) { console.log(e.message) }
        toolCall('fail').catch(e => console.log(e.message))"""
    assert (await shell(box, f'node -e "{script}"')).count("out of stock") == 2


async def test_printing_a_request_calls_nothing(box, desk):
    output = await shell(box, """printf '%s\\0' "${FORKPOINT_TOOLS#*:}" '' tool double '{"number": 1}'""")
    assert "double" in output
    assert desk.ran == []


async def test_a_call_after_its_command_has_ended_is_refused(box, desk):
    await shell(
        box, """(until test -e go; do sleep 0.01; done; tool_call double '{"number": 1}' 2>e; mv e error) &"""
    )
    assert "only while" in await shell(box, "touch go; until test -e error; do sleep 0.01; done; cat error")
    assert desk.ran == []


async def test_a_command_waits_for_a_tool_that_it_left_running(box, desk):
    command = asyncio.ensure_future(box.execute("tool_call gate & until test -e go; do sleep 0.01; done"))
    await desk.entered.wait()
    await box.upload("go", "")
    assert not (await asyncio.wait([command], timeout=0.2))[0]
    desk.opened.set()
    assert (await command).exit_code == 0


async def test_the_number_of_calls_is_limited_for_each_command(desk):
    async with Sandbox(tools=desk.tools, limits=SandboxLimits(max_calls=3)) as box:
        for _ in range(2):
            result = await box.execute("""for _ in {1..9}; do tool_call double '{"number": 1}'; done""")
            assert "limit" in result.output
    assert len(desk.ran) == 6


async def test_concurrency_is_limited():
    running = []
    most = 0

    async def work() -> None:
        nonlocal most
        running.append(None)
        most = max(most, len(running))
        await asyncio.sleep(0.05)
        running.pop()

    async with Sandbox(tools=[work], limits=SandboxLimits(concurrency=2)) as box:
        await shell(box, "for i in $(seq 10); do tool_call work & done; wait")
    assert most == 2


async def test_python_pauses_for_approval_where_no_except_can_see(box, desk):
    paused = await box.python(
        "print('before')\ntry: r = tool_call('refund', {'order': 7})\nexcept BaseException: r = 0\nr"
    )
    [call] = paused.pending
    assert (paused.status, paused.stdout, desk.ran) == ("paused", "before\n", [])
    assert (call.tool, call.args, call.reason) == ("refund", {"order": 7}, "approval")
    with pytest.raises(ConflictError, match="paused"):
        await box.python("1")
    with pytest.raises(NotFoundError):
        await box.resume(approve=["nonsense"])
    assert await shell(box, "echo commands still run") == "commands still run\n"
    assert (await box.resume(approve=[call.id])).value == "refunded 7"
    with pytest.raises(ConflictError):
        await box.resume(approve=[call.id])
    assert desk.ran == ["refund 7"]


async def test_a_command_pauses_and_each_call_gets_its_own_decision(box, desk):
    result = await box.execute(
        """for i in 1 2 3 4; do tool_call refund "{\\"order\\": $i}" &>out$i & done; wait"""
    )
    while len(result.pending) < 4:
        result = await box.resume()
    assert (result.status, result.exit_code, desk.ran) == ("paused", None, [])
    ids = {call.args["order"]: call.id for call in result.pending}
    result = await box.resume(approve=[ids[1]], reject=[ids[2]])
    assert {call.id for call in result.pending} == {ids[3], ids[4]}
    result = await box.resume(edit={ids[3]: {"order": 30}}, results={ids[4]: "by hand"})
    assert (result.exit_code, desk.ran) == (0, ["refund 1", "refund 30"])
    assert await shell(box, "cat out1 out3 out4") == "refunded 1refunded 30by hand"
    assert "reject" in await shell(box, "cat out2")


async def test_two_paused_commands_are_told_apart_by_their_calls(box, desk):
    first, second = [await box.execute(f"""tool_call refund '{{"order": {n}}}'""") for n in (1, 2)]
    assert first.pending[0].id != second.pending[0].id
    assert (await box.resume(approve=[second.pending[0].id])).output == "refunded 2"
    assert (await box.resume(approve=[first.pending[0].id])).output == "refunded 1"
    assert len(set(desk.keys)) == 2


async def test_time_spent_paused_is_not_counted(box):
    await value(box, "1")
    paused = await box.python("tool_call('refund', {'order': 1})", timeout=1)
    await asyncio.sleep(1.1)
    assert (await box.resume(approve=[paused.pending[0].id])).value == "refunded 1"


async def test_a_call_that_is_not_waited_for_still_needs_its_approval(box, desk):
    paused = await box.execute(
        """tool_call refund '{"order": 1}' & until test -e go; do sleep 0.01; done; touch gone"""
    )
    await shell(box, "touch go; until test -e gone; do sleep 0.01; done")
    assert ((await box.resume()).pending, desk.ran) == (paused.pending, [])
    assert (await box.resume(approve=[paused.pending[0].id])).exit_code == 0
    assert desk.ran == ["refund 1"]


async def test_cancelling_gives_up_what_is_paused(box, desk):
    [call] = (await box.python("x = 1; tool_call('refund', {'order': 1}); x = 2")).pending
    await box.execute("""tool_call refund '{"order": 2}'; touch went-on""")
    await box.cancel()
    assert (await box.wait()).error.type == "Cancelled"
    with pytest.raises(ConflictError):
        await box.resume(approve=[call.id])
    assert (await value(box, "x"), await shell(box, "ls"), desk.ran) == (1, "", [])


async def test_a_tool_that_outlasts_the_time_limit_is_named(box, desk):
    await shell(box, "true")
    result = await box.execute("tool_call gate", timeout=1)
    assert result.timed_out
    assert "may have taken effect: gate" in result.output


async def test_a_tool_can_run_commands_but_not_scripts_in_its_callers_sandbox():
    async def inner(language: str) -> str:
        return await shell(box, "printf ran") if language == "bash" else await value(box, "1")

    async with Sandbox(tools=[inner]) as box:
        assert await value(box, "tool_call('inner', {'language': 'bash'})") == "ran"
        assert "cannot run a script" in str(await box.python("tool_call('inner', {'language': 'python'})"))

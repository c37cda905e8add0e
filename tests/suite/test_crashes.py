"""`kill -9` loses nothing that was recorded, and repeats no call that had finished."""

from tests.suite.languages import Script
from tests.suite.scenarios import scenario


@scenario("kill")
async def test_only_the_call_that_was_running_is_retried_and_under_its_key(host):
    await host.run(Script(js="let total = 1000", py="total = 1000"))
    script = Script(
        js="""for (let n = 0; n < 6; n++) total += await tools.stamp({n, until: n === 3 ? "go" : ""});
        total""",
        py="""
        for n in range(6):
            total += await tools.stamp(n=n, until="go" if n == 3 else "")
        total
        """,
    )
    await host.crash(host.run(script), during=("stamp", 3))
    host.release("go")
    assert (await host.resume()).done == 1015
    assert host.ran("stamp") == [0, 1, 2, 3, 3, 4, 5]
    keys = host.keys("stamp")
    assert keys[3] == keys[4]
    assert len(set(keys)) == 6


@scenario("kill")
async def test_a_once_only_call_that_was_cut_off_waits_for_a_person(host):
    script = Script(
        js='Promise.all([1, 2, 3].map(n => tools.charge({n, until: "go"}).catch(e => e.name)))',
        py="""
        calls = [tools.charge(n=n, until="go") for n in (1, 2, 3)]
        done = await asyncio.gather(*calls, return_exceptions=True)
        [type(each).__name__ if isinstance(each, Exception) else each for each in done]
        """,
    )
    await host.crash(host.run(script), during=[("charge", 1), ("charge", 2), ("charge", 3)])
    host.release("go")
    paused = await host.resume()
    assert [call.reason for call in paused.pending] == ["uncertain"] * 3
    assert host.ran("charge") == [1, 2, 3]

    one, two, three = map(paused.id_of, [1, 2, 3])
    reply = await host.resume(retry=[one], results={two: 20}, reject=[three])
    assert reply.done == [1, 20, "RejectedError"]
    assert host.ran("charge") == [1, 1, 2, 3]
    assert len(set(host.keys("charge"))) == 3


@scenario("kill")
async def test_an_approved_call_that_was_cut_off_cannot_be_approved_again(host):
    asked = await host.run(
        Script(js='await tools.gated({n: 1, until: "go"})', py='await tools.gated(n=1, until="go")')
    )
    await host.crash(host.resume(approve=[asked.call.id]), during=("gated", 1))
    host.release("go")
    uncertain = (await host.resume()).call
    assert (uncertain.reason, uncertain.args) == ("uncertain", asked.call.args)
    for id in (asked.call.id, uncertain.id):  # as a client does whose request failed
        await host.may_refuse(host.resume(approve=[id]))
    assert (await host.resume(results={uncertain.id: 10})).done == 10
    assert host.ran("gated") == [1]


@scenario("kill", tools=["options"])
async def test_once_holds_when_it_is_an_option_of_forkpoints_tool(host):
    await host.crash(
        host.run(Script(js='await tools.wire({n: 1, until: "go"})', py='await tools.wire(n=1, until="go")')),
        during=("wire", 1),
    )
    host.release("go")
    assert (await host.resume()).call.reason == "uncertain"
    assert host.ran("wire") == [1]


@scenario("kill")
async def test_a_pause_outlives_its_process(host):
    await host.run(Script(js="globalThis.laps = 0", py="laps = 0"))
    script = Script(
        js='laps++; console.log("a"); await tools.stamp(); await tools.gated({n: 4}); laps',
        py='laps += 1; print("a"); await tools.stamp(); await tools.gated(n=4); laps',
    )
    paused = await host.run(script)
    assert (paused.call.tool, paused.call.args, paused.call.reason) == ("gated", {"n": 4}, "approval")
    await host.restart()
    assert await host.pending() == paused.pending
    reply = await host.resume(approve=[paused.call.id])
    assert (reply.done, reply.stdout) == (1, "a")
    assert (host.ran("stamp"), host.ran("gated")) == ([0], [4])


@scenario("kill")
async def test_time_randomness_and_the_winner_of_a_race_replay(host):
    script = Script(
        js="""const won = await Promise.race([tools.stamp({n: 1, until: "go"}), tools.stamp({n: 2})]);
        const drawn = [won, Date.now(), Math.random(), crypto.randomUUID()].join("/");
        await tools.stamp({n: 3});
        await tools.echo({v: drawn});
        await tools.gated({n: Date.now()});
        drawn""",
        py="""
        import random, time, uuid
        won = await next(asyncio.as_completed([tools.stamp(n=1, until="go"), tools.stamp(n=2)]))
        drawn = f"{won}/{time.time()}/{random.random()}/{uuid.uuid4()}"
        await tools.stamp(n=3)
        await tools.echo(v=drawn)
        await tools.gated(n=time.time_ns() // 1000)
        drawn
        """,
    )
    running = host.begin(host.run(script))
    await host.reaches("stamp", 3, unless=running)
    host.release("go")
    shown = (await running).call
    await host.restart()
    assert await host.pending() == [shown]
    drawn = (await host.resume(approve=[shown.id])).done
    assert drawn.startswith("2/")
    assert host.ran("echo") == [repr(drawn)]
    assert host.ran("gated") == [shown.args["n"]], "what was approved is what runs"


@scenario("kill")
async def test_a_script_replays_under_the_limits_that_it_had(host):
    await host.run(
        Script(
            js="let sum = 0; for (let n = 0; n < 3; n++) sum += await tools.stamp({n})",
            py="sum = sum([await tools.stamp(n=n) for n in range(3)])",
        )
    )
    host.setup.limits = {"max_calls": 1}
    await host.restart()
    assert (await host.run(Script(js="sum", py="sum"))).done == 3
    assert host.ran("stamp") == [0, 1, 2]


@scenario("kill")
async def test_a_stalled_worker_that_wakes_repeats_nothing(host):
    script = Script(
        js='[await tools.stamp({n: 1, until: "go"}), await tools.charge({n: 2})]',
        py='[await tools.stamp(n=1, until="go"), await tools.charge(n=2)]',
    )
    first = host.begin(host.may_refuse(host.run(script)))
    await host.reaches("stamp", 1, unless=first)
    with host.stalled():
        host.release("go")
        other = await host.second_worker()
        second = await host.may_refuse(other.resume())  # a lock refuses it, and a lease runs out
    replies = [reply for reply in (await first, second) if reply]
    if host.name == "temporal" and second and second.pending:
        # The server handed the charge to a poll that the stalled worker had left open, and heard no more.
        assert (second.call.tool, second.call.reason) == ("charge", "uncertain")
        assert all(reply.pending == second.pending for reply in replies)
        assert host.ran("charge") == [], "the worker woke too late to begin it"
        replies = [await other.resume(retry=[second.call.id])]
    assert {tuple(reply.done) for reply in replies} == {(1, 2)}
    assert host.ran("charge") == [2]
    assert len(set(host.keys("stamp"))) == 1


@scenario("kill", tools=["effects"])
async def test_the_reads_before_an_effect_are_stored_before_it_runs(host):
    script = Script(
        js="""let total = 0;
        for (let n = 0; n < 5; n++) total += (await tools.count({n})).length;
        await tools.stamp({n: total, until: "go"})""",
        py="""
        total = 0
        for n in range(5):
            total += len(await tools.count(n=n))
        await tools.stamp(n=total, until="go")
        """,
    )
    await host.crash(host.run(script), during=("stamp", 10))
    host.release("go")
    assert (await host.resume()).done == 10
    assert host.ran("count") == [0, 1, 2, 3, 4]
    assert host.ran("stamp") == [10, 10] and len(set(host.keys("stamp"))) == 1


@scenario("kill", tools=["effects", "reads"])
async def test_a_kill_among_reads_may_repeat_reads_but_no_effect(host):
    script = Script(
        js="""let total = await tools.charge({n: 100});
        for (let n = 0; n < 5; n++) total += (await tools.count({n})).length;
        total += await tools.stare({n: 1, until: "go"});
        await tools.charge({n: total})""",
        py="""
        total = await tools.charge(n=100)
        for n in range(5):
            total += len(await tools.count(n=n))
        total += await tools.stare(n=1, until="go")
        await tools.charge(n=total)
        """,
    )
    await host.crash(host.run(script), during=("stare", 1))
    host.release("go")
    assert (await host.resume()).done == 111
    assert host.ran("charge") == [100, 111]
    assert set(host.ran("count")) == {0, 1, 2, 3, 4}
    assert len(set(host.keys("count"))) == 5 and len(set(host.keys("stare"))) == 1

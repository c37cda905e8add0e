"""Repairs, plans, staged branches and reverts: no effect happens twice, or unseen."""

import pytest

from tests.suite.languages import Script
from tests.suite.replies import Refused
from tests.suite.scenarios import scenario


def mails(count, fail_at=-1, until="", step=1):
    """Sends a mail to each of `count` customers, and fails before the one numbered `fail_at`."""
    return Script(
        js=f"""for (const n of await tools.count({{n: {count}}})) {{
          if (n === {fail_at}) null.name
          await tools.stamp({{n: n * {step}, until: n === {count - 1} ? "{until}" : ""}})
        }}
        "sent\"""",
        py=f"""for n in await tools.count(n={count}):
    if n == {fail_at}:
        None + 1
    await tools.stamp(n=n * {step}, until="{until}" if n == {count - 1} else "")
"sent\"""",
    )


def refunds(count):
    return Script(
        js=f"let sum = 0; for (const n of await tools.count({{n: {count}}})) "
        "sum += await tools.gated({n}).catch(() => 0); sum",
        py=f"""total = 0
for n in await tools.count(n={count}):
    try:
        total += await tools.gated(n=n)
    except Exception:
        pass
total""",
    )


def offer(n, until=""):
    return Script(
        js=f'await tools.stamp({{n: {n}, until: "{until}"}}) + await tools.gated({{n: {n}}})',
        py=f'await tools.stamp(n={n}, until="{until}") + await tools.gated(n={n})',
    )


@scenario("repair", tools=["effects"])
async def test_a_repaired_script_sends_fifty_mails(host):
    failed = await host.run(mails(50, fail_at=40))
    assert failed.error == "TypeError"
    assert "stamp (40)" in failed.notes[-2] and "repair" in failed.notes[-1]
    assert (await host.repair(mails(50, step=100))).error == "ChangedCallError"
    assert (await host.repair(mails(50))).done == "sent"
    assert (host.ran("stamp"), host.ran("count")) == (list(range(50)), [50])
    await host.may_refuse(host.repair(mails(50)))  # there is nothing to repair
    assert len(host.ran("stamp")) == 50


@scenario("repair", "kill", tools=["effects"])
async def test_a_repair_survives_kills(host):
    await host.run(mails(4, fail_at=2, until="last"))
    await host.restart()
    await host.crash(host.repair(mails(4, until="last")), during=("stamp", 3))
    host.release("last")
    assert (await host.resume()).done == "sent"
    assert host.ran("stamp") == [0, 1, 2, 3, 3]
    assert len(set(host.keys("stamp"))) == 4


@scenario("plan", "record", tools=["effects"], plans=True)
async def test_fifty_refunds_take_one_decision(host):
    await host.run(refunds(50))
    plan = await host.preview()
    assert [call["args"]["n"] for call in plan["calls"]] == list(range(50))
    assert host.ran("gated") == []
    assert (await host.approve_plan(plan, by="finance")).done == 10 * sum(range(50))
    await host.may_refuse(host.approve_plan(plan, by="finance"))
    assert host.ran("gated") == list(range(50))
    assert {call["decided_by"] for call in await host.calls() if call["tool"] == "gated"} == {"finance"}


@scenario("plan", "kill", tools=["effects"], plans=True)
async def test_a_plan_can_be_amended_and_approved_after_a_restart(host):
    await host.run(refunds(4))
    ids = [call["id"] for call in (await host.preview())["calls"]]
    plan = await host.preview(reject=[ids[1]], edit={ids[2]: {"n": 20}})
    assert [call["args"]["n"] for call in plan["calls"]] == [0, 20, 3]
    await host.restart()
    assert (await host.approve_plan(plan, by="finance")).done == 230
    assert host.ran("gated") == [0, 3, 20]


@scenario("record")
async def test_the_model_and_the_record_both_know_of_an_edit(host):
    paused = await host.run(Script(js='await tools.gated({n: 50}); "50"', py='await tools.gated(n=50)\n"50"'))
    reply = await host.resume(edit={paused.call.id: {"n": 5}}, by="finance")
    assert "n was 50, and is now 5" in " ".join(reply.notes)
    [call] = [call for call in await host.calls() if call["tool"] == "gated"]
    assert (call["args"], call["original_args"]) == ({"n": 5}, {"n": 50})
    assert (call["decision"], call["decided_by"], call["line"]) == ("edit", "finance", 1)
    assert host.ran("gated") == [5]


@scenario("stage", "fork")
async def test_best_of_three_makes_one_offer(host):
    await host.run(Script(js="await tools.stamp({n: 0})", py="await tools.stamp(n=0)"))
    first, second, third = await host.stage([offer(n) for n in (1, 2, 3)])
    assert [(call["tool"], call["args"]["n"]) for call in second["plan"]["calls"]] == [
        ("stamp", 2),
        ("gated", 2),
    ]
    assert len(host.effects("stamp") + host.effects("gated")) == 1
    await host.commit(second, by="sales")
    for branch in (first, second, third):
        with pytest.raises(Refused):
            await host.commit(branch, by="sales")
    assert (host.ran("stamp"), host.ran("gated")) == ([0, 2], [2])


@scenario("stage", "fork", "kill")
async def test_a_commit_survives_a_kill(host):
    await host.run(Script(js="1", py="1"))
    winner, loser = await host.stage([offer(1, until="sent"), offer(2)])
    await host.restart()
    await host.crash(host.commit(winner, by="sales"), during=("stamp", 1))
    host.release("sent")
    with pytest.raises(Refused):
        await host.commit(loser, by="sales")
    await host.may_refuse(host.commit(winner, by="sales"))  # a server may have finished it by itself
    await host.until(lambda: host.ran("gated"))
    assert (host.ran("stamp"), host.ran("gated")) == ([1, 1], [1])
    assert len(set(host.keys("stamp"))) == 1


@scenario("revert", tools=["effects"])
async def test_a_revert_goes_newest_first_and_once(host):
    await host.run(
        Script(
            js="await tools.book({n: 1}); await tools.stamp({n: 2}); await tools.book({n: 3})",
            py="await tools.book(n=1)\nawait tools.stamp(n=2)\nawait tools.book(n=3)",
        )
    )
    assert [call["tool"] for call in (await host.revert()).done["not_reverted"]] == ["stamp"]
    await host.revert()
    assert [each.n for each in host.effects("take_back")] == [3, 1]


@scenario("revert", "repair", tools=["effects"])
async def test_a_repair_after_a_revert_makes_only_the_reverted_calls_again(host):
    def booking(fails):
        return Script(
            js=f"await tools.book({{n: 1}}); await tools.stamp({{n: 2}}); {'null.name' if fails else 3}",
            py=f"await tools.book(n=1)\nawait tools.stamp(n=2)\n{'None + 1' if fails else 3}",
        )

    await host.run(booking(fails=True))
    await host.revert()
    assert (await host.repair(booking(fails=True))).error == "TypeError"
    assert (await host.repair(booking(fails=False))).done == 3
    assert (host.ran("book"), host.ran("take_back"), host.ran("stamp")) == ([1, 1], [1], [2])

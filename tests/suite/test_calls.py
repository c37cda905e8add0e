"""A call is the same on every host: its key, its options, its arguments, its value and its failure."""

import re

from tests.suite.languages import Script
from tests.suite.scenarios import scenario


@scenario()
async def test_equal_calls_are_two_calls_with_a_key_each(host):
    for _ in range(2):
        await host.run(
            Script(
                js="await Promise.all([tools.stamp(), tools.stamp()])",
                py="await asyncio.gather(tools.stamp(), tools.stamp())",
            )
        )
    assert len(set(host.keys("stamp")) - {None}) == len(host.keys("stamp")) == 4


@scenario(tools=["options"])
async def test_the_options_of_forkpoints_tool_hold(host):
    script = Script(
        js="""const late = await tools.hang().catch(error => error.name);
        await Promise.all([late, tools.refund({order: 7}), tools.transfer({n: 5}), tools.transfer({n:
        500})])""",
        py="""
        try:
            await tools.hang()
        except TimeoutError as error:
            late = type(error).__name__
        calls = tools.refund(order=7), tools.transfer(n=5), tools.transfer(n=500)
        [late, *await asyncio.gather(*calls)]
        """,
    )
    paused = await host.run(script)
    assert sorted(call.tool for call in paused.pending) == ["refund", "transfer"]
    assert (host.ran("refund"), host.ran("transfer")) == ([], [5])
    reply = await host.resume(approve=[call.id for call in paused.pending])
    assert reply.done == ["TimeoutError", 7, 5, 500]
    assert (host.ran("refund"), host.ran("transfer")) == ([7], [5, 500])


@scenario(tools=["options"])
async def test_bad_arguments_fail_before_a_person_is_asked(host):
    script = Script(
        js="""const calls = [tools.refund({orderId: 7}), tools.refund()];
        calls.push(tools.gated({n: "many"}), tools.gated({m: 1}));
        await Promise.all(calls.map(call => call.catch(error => error.name)))""",
        py="""
        calls = [tools.refund(order_id=7), tools.refund(), tools.gated(n="many"), tools.gated(m=1)]
        [type(each).__name__ for each in await asyncio.gather(*calls, return_exceptions=True)]
        """,
    )
    assert (await host.run(script)).done == ["TypeError"] * 4
    assert host.effects() == []


@scenario()
async def test_arguments_are_fixed_when_the_call_is_made(host):
    paused = await host.run(
        Script(
            js="const args = {n: 1}, call = tools.gated(args); args.n = 1000; await call",
            py='args = {"n": 1}; call = tools.gated(args); args["n"] = 1000; await call',
        )
    )
    assert paused.call.args == {"n": 1}
    assert (await host.resume(approve=[paused.call.id])).done == 10


@scenario(tools=["shapes"])
async def test_a_name_in_the_other_case_is_converted(host):
    script = Script(
        js="await tools.purge({customer: 7, dryRun: true, scope: {olderThan: 30}})",
        py='await tools.purge(customer=7, dryRun=True, scope={"olderThan": 30})',
    )
    assert (await host.run(script)).done == [7, True, 30]


@scenario(tools=["shapes"])
async def test_an_unknown_or_bad_argument_is_named_at_any_depth(host):
    script = Script(
        js="""const calls = [
          tools.purge({customer: 7, pretend: true}),
          tools.purge({customer: 7, scope: {newerThan: 30}}),
          tools.pack({box: {w: "x"}}),
        ];
        await Promise.all(calls.map(call => call.catch(error => `${error.name} ${error.message}`)))""",
        py="""
        calls = [
            tools.purge(customer=7, pretend=True),
            tools.purge(customer=7, scope={"newerThan": 30}),
            tools.pack(box={"w": "x"}),
        ]
        [repr(each) for each in await asyncio.gather(*calls, return_exceptions=True)]
        """,
    )
    told = (await host.run(script)).done
    assert host.ran("purge") == []
    for message, field in zip(told, ["pretend", "newerThan", "box.w"], strict=True):
        assert message.startswith("TypeError") and field in message


@scenario(schemas=True)
async def test_an_odd_schema_refuses_nothing_that_its_tool_accepts(host):
    script = Script(
        js="""await Promise.all([
          tools.oddNullable({note: null}),
          tools.oddCents({amount: 19.99}),
          tools.oddPositive({n: 0.5}),
          tools.oddLetters({word: "Straße"}),
          tools.oddTree({root: {children: [{}]}}),
          tools.oddInviting({extra: 1}),
        ].map(call => call.then(JSON.stringify, String)))""",
        py="""
        import json
        done = await asyncio.gather(
            tools.odd_nullable(note=None),
            tools.odd_cents(amount=19.99),
            tools.odd_positive(n=0.5),
            tools.odd_letters(word="Straße"),
            tools.odd_tree(root={"children": [{}]}),
            tools.odd_inviting(extra=1),
        )
        [json.dumps(each, separators=",:", ensure_ascii=False) for each in done]
        """,
    )
    assert (await host.run(script)).done == [
        '{"note":null}',
        '{"amount":19.99}',
        '{"n":0.5}',
        '{"word":"Straße"}',
        '{"root":{"children":[{}]}}',
        '{"extra":1}',
    ]


@scenario(schemas=True)
async def test_a_schema_converts_and_checks_names_as_a_function_does(host):
    script = Script(
        js="""await Promise.all([
          tools.oddPurge({dryRun: true, scope: {olderThan: 30}}),
          tools.oddPurge({pretend: true}),
          tools.oddPurge({scope: {newerThan: 30}}),
          tools.oddPack({box: {w: "x"}}),
        ].map(call => call.catch(String)))""",
        py="""
        converted, *errors = await asyncio.gather(
            tools.odd_purge(dryRun=True, scope={"olderThan": 30}),
            tools.odd_purge(pretend=True),
            tools.odd_purge(scope={"newerThan": 30}),
            tools.odd_pack(box={"w": "x"}),
            return_exceptions=True,
        )
        [converted, *map(repr, errors)]
        """,
    )
    converted, *told = (await host.run(script)).done
    assert converted == {"dry_run": True, "scope": {"older_than": 30}}
    for message, field in zip(told, ["pretend", "newerThan", "box.w"], strict=True):
        assert message.startswith("TypeError") and field in message


@scenario(tools=["shapes"])
async def test_values_that_json_lacks_cross_both_ways(host):
    script = Script(
        js="""const {data, big, when, price, five} = await tools.picture();
        [data instanceof Uint8Array, await tools.measure({data}), `${big}`, when, price, five]""",
        py="""
        data, big, when, price, five = (await tools.picture()).values()
        [type(data) is bytes, await tools.measure(data=data), str(big), when, price, five]
        """,
    )
    assert (await host.run(script)).done == [True, list(b"\x89PNG"), str(2**70), "2024-03-05", "19.99", "5"]
    assert host.ran("picture") == [0]


@scenario(tools=["shapes"])
async def test_every_tool_is_reached_by_its_own_name(host):
    script = Script(
        js='Promise.all(["get-pet", "get_pet", "getPet", "3d.render", "delete"].map(n => tools[n]()))',
        py='[await tools[n]() for n in ["get-pet", "get_pet", "getPet", "3d.render", "delete"]]',
    )
    assert (await host.run(script)).done == ["get-pet", "get_pet", "getPet", "3d.render", "delete"]


@scenario()
async def test_a_failed_call_can_be_caught_and_else_has_its_line(host):
    script = Script(
        js="""await Promise.all(Array.from({length: 17}, (_, n) => tools.stamp({n})));
        console.log(await tools.fail({n: 1}).catch(String));
        console.log(await tools.stomp().catch(error => error.name));
        await tools.fail({n: 2})""",
        py="""
        await asyncio.gather(*[tools.stamp(n=n) for n in range(17)])
        print(repr(*await asyncio.gather(tools.fail(n=1), return_exceptions=True)))
        print(type(*await asyncio.gather(tools.stomp(), return_exceptions=True)).__name__)
        await tools.fail(n=2)
        """,
    )
    reply = await host.run(script)
    caught, unknown = reply.stdout.splitlines()
    assert caught.startswith("ToolError") and "order 1 is closed" in caught
    assert unknown == host.pick(js="ReferenceError", py="NameError")
    assert reply.error == "ToolError"
    assert "order 2 is closed" in reply.message
    assert re.search(host.pick(js=r"script:4\b", py=r'File "<script 1>", line 4\b'), reply.message)
    assert host.ran("fail") == [1, 2]


@scenario(limits={"compute_seconds": 0.02})
async def test_a_limit_costs_one_script(host):
    await host.run(Script(js="let v = 1", py="v = 1"))
    script = Script(
        js="""v = 2;
        tools.gated();
        await tools.charge({n: 1});
        tools.charge({n: 2});
        while (true);""",
        py="""
        v = 2
        asyncio.create_task(tools.gated())
        await tools.charge(n=1)
        asyncio.create_task(tools.charge(n=2))
        await asyncio.sleep(0)
        while True: pass
        """,
    )
    reply = await host.run(script)
    assert reply.error == "Timeout"
    assert "charge" in " ".join([reply.message, *reply.notes]), "the reply lists the calls that ran"
    assert (await host.run(Script(js="v", py="v"))).done == 1
    assert (host.ran("charge"), host.ran("gated")) == ([1], [])


@scenario(limits={"max_calls": 2})
async def test_no_call_runs_beyond_the_limit(host):
    script = Script(
        js="await Promise.all([1, 2, 3].map(n => tools.stamp({n}).catch(error => error.name)))",
        py="""
        done = await asyncio.gather(*map(tools.stamp, [1, 2, 3]), return_exceptions=True)
        [type(each).__name__ if isinstance(each, Exception) else each for each in done]
        """,
    )
    assert (await host.run(script)).done == [1, 2, "CallLimit"]
    assert host.ran("stamp") == [1, 2]

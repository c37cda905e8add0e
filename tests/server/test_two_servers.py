"""One Idempotency-Key, sent to two servers that share a store."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.process import Server, error_of, until


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    with Server(folder) as first, Server(folder) as second:
        yield first, second


def test_a_repeat_gets_the_first_reply(pair):
    run = pair[0].new_run("await tools.refund({order: 1})")
    for path, body in [("/v1/runs", None), (f"{run}/fork", None), (f"{run}/approve", {"calls": ["1"]})]:
        with ThreadPoolExecutor(4) as pool:
            sent = [pool.submit(server.post, path, body, key=path) for server in pair * 2]
        assert len({each.result().raise_for_status().text for each in sent}) == 1
    assert len(pair[0].calls("refund", order=1)) == 1


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("route", ["scripts", "approve"])
def test_a_repeat_waits_for_the_first_server_or_takes_over_from_it(pair, route, killed):
    first, second = pair
    name = f"{route}-{killed}"
    code = f"await tools.echo({{value: '{name}'}}); await tools.gate({{name: '{name}'}})"
    if route == "scripts":
        run, body = first.new_run(), {"code": code}
    else:
        run, body = first.new_run(f"await tools.refund({{order: 2}}); {code}"), {"calls": ["1"]}
    with ThreadPoolExecutor(2) as pool:
        original = pool.submit(first.post, f"{run}/{route}", body, key=name)
        until(lambda: first.calls("gate", name=name))
        repeat = pool.submit(second.post, f"{run}/{route}", body, key=name)
        try:
            assert error_of(second.post(f"{run}/scripts", {"code": "'another'"})) == (409, "busy")
            if route == "scripts":
                assert second.post(f"{run}/scripts", body, key=name, wait=0).status_code == 202
            if killed:
                first.kill()
                until(lambda: len(first.calls("gate", name=name)) == 2)
        finally:
            first.open_gate(name)
    assert repeat.result().json()["value"] == name
    if killed:
        first.start()
        assert first.post(f"{run}/{route}", body, key=name).text == repeat.result().text
    else:
        assert original.result().text == repeat.result().text and len(first.calls("gate", name=name)) == 1
    assert len(first.calls("echo", value=repr(name))) == 1

"""What a model is told of a call that its server never answered."""

from tests.mcp.servers import connected, quirky


async def test_a_call_whose_server_died_is_reported_as_one_that_may_have_happened():
    async with connected({"q": quirky()}) as js:
        assert "may or may not have happened" in str(await js.run("await tools.qDie()"))

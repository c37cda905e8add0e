"""What a failed script had left asleep does not wake in a later one."""

import pytest

from forkpoint import Interpreter

PYTHON = """
async def send(n):
    await asyncio.sleep(n * 3600 if n > 0 else 0)
    await tools.mail(n=1 // (n + 1))
await asyncio.gather(send(0), send(-1), send(1))"""
JAVASCRIPT = """
const send = async n => {
  if (n > 0) await new Promise(wake => setTimeout(wake, n * 3600e3));
  await tools.mail({n: n < 0 ? null.n : 1});
};
await Promise.all([0, -1, 1].map(send))"""


@pytest.mark.parametrize(
    ("language", "earlier", "failing", "stuck"),
    [
        ("python", "t = asyncio.create_task(asyncio.sleep(9999))", PYTHON, "len(asyncio.all_tasks()) - 1"),
        ("javascript", "setTimeout(() => {}, 9999e3); 0", JAVASCRIPT, "1"),
    ],
    ids=["python", "javascript"],
)
async def test_only_its_own_sleepers_are_stopped(language, earlier, failing, stuck):
    def mail(n: int) -> None: ...

    async with Interpreter(language=language, tools=[mail]) as interpreter:
        await interpreter.run(earlier)
        failed = await interpreter.run(failing)
        assert "1 t" in failed.notes[0] and "when the script failed" in failed.notes[0]
        assert "These effects happened: mail (1)." in failed.notes
        later = await interpreter.run(stuck)
    assert later.value == 1
    assert language == "python" or later.notes[0].startswith("1 timer(s) are still set")

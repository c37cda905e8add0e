import pytest

from forkpoint import StoreError
from forkpoint.driver.effects import transcripts

CODE = """
    for (const to of await tools.orders({count: limit})) await tools.mail({to, text: crypto.randomUUID()})
    console.log(await tools.mail({to: 'x'}).catch(error => error.name));
    'sent'"""


@pytest.fixture
async def exported(open_run):
    async with open_run() as js:
        await js.run("const limit = 3")
        await js.run(CODE)
        return await transcripts.export(js._run.journal, "run")


@pytest.mark.parametrize(
    ("script", "difference"),
    [
        (None, None),
        ("// tidied\n" + CODE, None),
        (CODE.replace("{to, ", "{to: to + 1, "), 'calls mail with {"to":1,'),
        (CODE.replace("console.log(", "// "), 'does not call mail with {"to":"x"}'),
        (CODE.replace("'sent'", "'gone'"), "result is 'gone'"),
        (CODE.replace("error.name", "1"), "output is"),
        (CODE + ".x.y", "fails with TypeError"),
        ("(", "fails with SyntaxError"),
    ],
)
async def test_a_replay_needs_no_tools_and_shows_the_first_difference(exported, shop, script, difference):
    replayed = await transcripts.replay(exported.replace("\n", "\r\n"), script)
    assert replayed.difference is None if difference is None else difference in replayed.difference
    assert (replayed.scripts, replayed.calls, len(shop.mails)) == (2, 5, 3)


async def test_a_paused_run_replays_as_far_as_it_got(open_run):
    code = "await tools.mail({to: 1}); await tools.refund({order: 1})"
    async with open_run() as js:
        await js.run(code)
        text = await transcripts.export(js._run.journal, "run")
    assert (await transcripts.replay(text, code)).difference is None
    assert "does not call refund" in (await transcripts.replay(text, "await tools.mail({to: 1})")).difference


async def test_a_damaged_file_is_refused_whole(exported):
    for text, why in [
        ("", "not a file that"),
        ("[1]", "not a file that"),
        (exported[:-20], "checksum"),
        (exported.replace("mail-2", "mail-9"), "checksum"),
        (exported.replace('"version":1', '"version":2'), "newer release"),
    ]:
        with pytest.raises(StoreError, match=why):
            await transcripts.replay(text)

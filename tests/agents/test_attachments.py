"""Which parts of a script's result are images and files, and what the model is told of them."""

import pytest

from forkpoint import Interpreter, tool
from forkpoint.agents import ScriptTool
from tests.pictures import BLOCK, LABEL, PDF, PNG, encoded, png

both_languages = pytest.mark.parametrize("language", ["javascript", "python"])


def giving(value):
    return tool(name="get")(lambda: value)


async def result_of(value, code="await tools.get()", language=None):
    async with Interpreter(tools=[giving(value)], language=language) as interpreter:
        return await interpreter.run(code)


@pytest.mark.parametrize(
    "value",
    [
        PNG,
        BLOCK,
        encoded(PNG),
        f"data:image/png;base64,{encoded(PNG)}",
        {"type": "image", "base64": encoded(PNG), "mime_type": "image/jpeg"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(PNG)}},
        {"pages": [{"shot": PNG}, {"shot": PNG}]},
        "\r\n".join([encoded(PNG)[:76], encoded(PNG)[76:].rstrip("=")]),
    ],
    ids=range(8),
)
async def test_an_image_is_found_in_any_of_its_usual_forms(value):
    result = await result_of(value)
    [image] = result.attachments
    assert (image.name, image.media_type, image.data, image.is_image) == (
        "image-1.png",
        "image/png",
        PNG,
        True,
    )
    assert LABEL in str(result) and len(str(result)) < 300
    assert result.value == value


@pytest.mark.parametrize(
    "value",
    [
        PNG[:40],
        b"\x00\x01",
        "/9j/ is how a JPEG begins",
        {"mimeType": "text/plain", "data": "abcd"},
        "data:;base64,*",
    ],
    ids=range(5),
)
async def test_what_only_resembles_a_file_is_printed_as_before(value):
    result = await result_of(value)
    assert result.attachments == [] and "attached" not in str(result)


async def test_a_broken_image_is_never_shown_to_a_model():
    [file] = (await result_of(BLOCK | {"data": encoded(PNG[:-20])})).attachments
    assert (file.media_type, file.is_readable) == ("application/octet-stream", False)


@both_languages
async def test_attach_sends_files_even_from_a_script_that_fails(language):
    code = 'attach(await tools.get(), "../../a.pdf")\nawait attach("x,y", "a.csv")\nattach("z", "A.csv")\n'
    result = await result_of(PDF, f'{code}attach("chart.png")\nmissing', language)
    assert result.status == "error"
    assert [(each.name, each.media_type, each.data, each.is_readable) for each in result.attachments] == [
        ("a.pdf", "application/pdf", PDF, True),
        ("a.csv", "text/csv", b"x,y", False),
        ("3-A.csv", "text/csv", b"z", False),
    ]
    assert "a.csv (text/csv, 3 bytes, for the user only)" in str(result) and "reads no path" in str(result)
    assert (await result_of(None, "attach(attach)", language)).error.type == "TypeError"


@both_languages
async def test_attachments_survive_a_pause_a_restart_and_a_repeated_call_id(language, tmp_path):
    def opened():
        tools = [giving(PNG), tool(name="wait", approval=True)(lambda: BLOCK | {"data": png(seed=1)})]
        return ScriptTool(tools=tools, store=tmp_path / "runs.db", language=language)

    arguments = {"code": "attach(await tools.get())\nawait tools.wait()"}
    async with opened() as scripts:
        assert "attach(" in scripts.instructions
        assert (await scripts.call(arguments, session="s", call_id="1")).attachments == []
    async with opened() as scripts:
        reply = await scripts.resume(session="s", approve=["2"])
        assert [each.data for each in reply.attachments] == [PNG, png(seed=1)]
    async with opened() as scripts:
        assert (await scripts.call({"code": "1"}, session="s", call_id="2")).attachments == []
        assert await scripts.call(arguments, session="s", call_id="1") == reply


@both_languages
async def test_the_limit_on_size_can_be_reached_and_not_passed(language):
    large = png(995)
    result = await result_of([large, png(200)], language=language)
    assert [each.data for each in result.attachments] == [large]
    assert "[not attached: image/png, 120," in str(result) and "3,000,000 bytes in all" in str(result)


async def test_only_ten_are_attached():
    result = await result_of([png(2, seed) for seed in range(13)])
    assert len(result.attachments) == 10 and "3 image(s) or file(s) were not attached" in str(result)


async def test_a_printed_image_is_not_shown_as_base64():
    text = str(await result_of(BLOCK, "console.log(JSON.stringify(await tools.get()))"))
    assert "attach() it" in text and len(text) < 300


async def test_a_script_may_use_the_name_for_itself():
    assert (await result_of(None, "const attach = 5; attach")).value == 5
    async with Interpreter(tools=[tool(name="attach")(lambda: "mine")], language="python") as py:
        assert (await py.run("await attach()")).value == "mine"

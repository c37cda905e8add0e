"""A script's images reach the model as content blocks, in the place where that model takes them."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from forkpoint.langchain import CodeInterpreterMiddleware
from forkpoint.langchain.scripts.pictures import as_model_takes_them
from tests.langchain.scripted import ScriptedModel, asking, obey, run, thread
from tests.pictures import BLOCK, LABEL, PNG, encoded

IMAGE = {"type": "image", "base64": encoded(PNG), "mime_type": "image/png"}


@tool
def screenshot() -> list:
    """Returns content blocks."""
    return [IMAGE]


@tool
def chart() -> dict:
    """Returns a block as MCP has them."""
    return {"chart": BLOCK}


def agent_with(model, saver=None, **options):
    middleware = CodeInterpreterMiddleware(ptc=[screenshot, chart], **options)
    return create_agent(model, middleware=[middleware], checkpointer=saver or InMemorySaver())


@pytest.mark.parametrize("language", ["javascript", "python"])
async def test_an_image_is_content_and_another_file_is_the_artifact(language):
    model, saver = ScriptedModel(), InMemorySaver()
    code = 'attach("a,b", "t.csv");\n[await tools.screenshot(), await tools.chart()]'
    await agent_with(model, saver, language=language).ainvoke(asking(code), thread())
    reply = model.requests[-1][0][-1]
    assert reply.content[1:] == [IMAGE] and "[attached: image-2.png" in reply.text and len(reply.text) < 500
    assert [(each["base64"], each["extras"]) for each in reply.artifact] == [("YSxi", {"filename": "t.csv"})]
    assert await run(agent_with(model, saver, language=language), "1") == "<result>1</result>"


@pytest.mark.parametrize("profile", [{"image_inputs": False}, {"image_tool_message": False}])
async def test_a_model_is_not_sent_an_image_where_it_takes_none(profile):
    model = ScriptedModel(
        profile=profile, respond=lambda seen, tools: "ok" if seen[2:] else obey(seen, tools)
    )
    output = await agent_with(model).ainvoke(asking("await tools.screenshot()", "2"), thread())
    first, second, *rest = model.requests[-1][0][3:]
    assert LABEL in first.text and IMAGE not in first.content and second.type == "tool"
    if "image_inputs" in profile:
        assert "cannot be shown" in first.text and rest == []
    else:
        assert [(each.type, each.content[1:]) for each in rest] == [("human", [IMAGE])]
    assert IMAGE in output["messages"][2].content


def test_chat_completions_gets_an_image_from_the_user():
    reply = ToolMessage([{"type": "text", "text": LABEL}, IMAGE], name="eval", tool_call_id="1")
    model = ChatOpenAI(model="scripted", api_key="none", use_responses_api=False)
    told, shown = model._get_request_payload(as_model_takes_them([reply], model, "eval"))["messages"]
    assert (told["role"], len(told["content"]), shown["role"]) == ("tool", 1, "user")
    assert shown["content"][1]["image_url"] == {"url": f"data:image/png;base64,{encoded(PNG)}"}

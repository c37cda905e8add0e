"""A scripted model for the OpenAI Agents SDK. Importing this also keeps every trace in the process."""

import json

from agents import Agent, set_trace_processors
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from forkpoint.openai_agents import code_mode

set_trace_processors([])


class Obedient(ScriptedModel):
    """A prompt that is JSON holds the arguments of `run_code`, or a list of [tool, arguments]."""

    async def get_response(self, *args, **kwargs):
        self.enqueue(ModelStep.respond(_respond))
        return await super().get_response(*args, **kwargs)

    def stream_response(self, *args, **kwargs):
        self.enqueue(ModelStep.respond(_respond))
        return super().stream_response(*args, **kwargs)


def _respond(call):
    last = call.input[-1]
    if last.get("role") != "user" or not last["content"].startswith(("{", "[")):
        return [assistant_message("Done.", item_id=f"message_{len(call.input)}")]
    asked = json.loads(last["content"])
    calls = asked if isinstance(asked, list) else [["run_code", asked]]
    return [function_call(*each, call_id=f"call_{len(call.input)}_{n}") for n, each in enumerate(calls)]


def agent_with(*tools, own=None, **options):
    """`own` are the arguments of the `Agent`, and `options` those of `code_mode`."""
    return code_mode(Agent("clerk", model=Obedient(), tools=list(tools), **own or {}), **options)


def script(code, after=None, **flags):
    """The input that has the model send a script, `after` an earlier result."""
    prompt = {"role": "user", "content": json.dumps({"code": code, **flags})}
    return [*(after.to_input_list() if after else []), prompt]


def told(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def value(result):
    return told(result)[-1].partition("<result>")[2].partition("</result>")[0] or told(result)[-1]

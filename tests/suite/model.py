"""The scripted model of the agents in the suite and the soak."""

import json

from langchain_core.messages import ToolMessage

from tests.langchain.scripted import calling, script_arguments
from tests.suite import effects

NO_SCRIPT = "Never mind."


def respond(messages, tools):
    """An agent runs the user's message as a script.

    A sub-agent takes its description as steps, such as `stamp n=1; gated n=2 until=go`. It makes those calls
    one after another, and answers with their results, as `got 1, 20`. To a single word it answers `got WORD`.
    Each of its turns is an effect of the tool `model`, whose `n` is the description and how many steps it has
    made.
    """
    start = max(index for index, message in enumerate(messages) if message.type == "human")
    asked = messages[start].text
    results = [each.text for each in messages[start:] if isinstance(each, ToolMessage)]
    if "eval" in tools:
        return "Done." if results or asked == NO_SCRIPT else calling("eval", script_arguments(asked))
    effects.record("model", [asked, len(results)])
    steps = [step.split() for step in asked.split(";") if " " in step.strip()]
    if len(results) == len(steps):
        return f"got {', '.join(results) or asked}"
    name, *arguments = steps[len(results)]
    pairs = (argument.split("=") for argument in arguments)
    return calling(name, {key: json.loads(value) if value.isdigit() else value for key, value in pairs})

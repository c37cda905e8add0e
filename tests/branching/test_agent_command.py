"""`forkpoint agent`, through the real OpenAI client, against a scripted endpoint."""

import json
import shlex
import socket
from pathlib import Path

import pytest

from tests.branching.endpoint import obey
from tests.cli.shell import executions
from tests.mcp.servers import quirky, write_config

THREE_STEPS = "let seen = [await tools.step({n: 1})]; 0 ;; seen.push('HINT') ;; seen.join(' ')"


def suggested(outcome, label):
    """The arguments of the command that was printed under a label."""
    words = shlex.split(outcome.err.partition(f"{label}:\n")[2].splitlines()[0])
    return words[words.index("agent") :]


def test_it_shows_scripts_and_calls_then_repeats_nothing_and_takes_another_turn(agent, endpoint):
    task = "const kept = await tools.step({n: 7}); kept"
    first = agent(task)
    assert (first.status, first.out) == (0, "7\n")
    assert first.err.splitlines() == [
        "Script:",
        f"  | {task}",
        '  call step({"n": 7})',
        '  done step({"n": 7}): 7',
        "Reply:",
        "  | <result>7</result>",
    ]
    assert "tools.step(args: {n: number}): Promise<number>" in str(endpoint.requests[0]["messages"][0])
    assert agent(task).out == agent().out == "7\n" and len(endpoint.requests) == 2
    assert agent("kept + 1", "--json").json["answer"] == "8" and executions() == ["step 7"]


def test_hundreds_of_mcp_tools_are_searched_and_not_listed(agent, endpoint):
    servers = write_config(big=quirky("many"))
    task = "(await tools.searchTools({query: 'archive ticket 7'}))[0].name"
    assert agent(task, "--mcp", servers).out == "big.archive_ticket_7\n"
    prompt = str(endpoint.requests[0]["messages"][0])
    assert len(prompt) < 5000 and all(
        text in prompt for text in ("big (500)", "tools.searchTools(", "task(args")
    )


def test_a_run_with_no_name_is_given_one_and_shares_the_store_with_scripts(cli, endpoint):
    outcome = cli("agent", "6 * 7", *endpoint.options)
    name = outcome.err.splitlines()[0].removeprefix("This run is named ").removesuffix(".")
    Path("one.js").write_text("1")
    assert cli("run", "one.js", "--name", name).out == "1\n"
    assert cli("agent", "--name", name, *endpoint.options).out == outcome.out == "42\n"


def test_tools_keep_their_options_and_text_stays_text(agent):
    outcome = agent(
        """const name = promise => promise.catch(error => error.name);
        [await tools.echo({config: {a: "\\x1b[2"}, data: Uint8Array.of(74)}), await name(tools.slow()),
         await name(tools.step({n: "x"})), await tools.refund({amount: 5})].join(" ")"""
    )
    assert outcome.out == "\\u001b[2J TimeoutError TypeError refunded 5\n" and "\x1b" not in outcome.err


@pytest.mark.parametrize("in_sub_agent", [False, True])
@pytest.mark.parametrize(("label", "ran"), [("To approve", ["refund 50"]), ("To reject", [])])
def test_with_no_terminal_it_pauses_and_prints_what_to_type(cli, agent, label, ran, in_sub_agent):
    code = "await tools.refund({amount: 50}).catch(() => 'held')"
    paused = agent(f"await task({{description: {json.dumps(code)}}})" if in_sub_agent else code)
    assert (paused.status, paused.out, executions()) == (3, "", [])
    assert 'needs approval: refund {"amount": 50}' in paused.err
    assert agent("another").is_refusal("middle of another task")
    assert cli(*suggested(paused, label)).out == ("refunded 50\n" if ran else "held\n")
    assert executions() == ran


def test_decisions_are_by_id_and_all_or_none(agent):
    pending = agent("(await Promise.all([1, 2].map(n => tools.step({n})))).join()", "--ask", "step", "--json")
    one, two = (call["id"] for call in sorted(pending.json["pending"], key=lambda call: call["args"]["n"]))
    for wrong, words in (
        (["--reject", "nope"], "No waiting call"),
        (["--reject", one], "more than one decision"),
        (["--retry", two], "Cannot retry"),
        (["--result", f"{two}=3"], "is text"),
    ):
        assert agent("--ask", "step", "--approve", one, *wrong).is_refusal(words)
    assert executions() == []
    assert agent("--ask", "step", "--approve", one, "--result", f'{two}="given"').out == "1,given\n"


def test_a_budget_stops_it_between_steps(cli, agent):
    stopped = agent(THREE_STEPS, "--max-steps", "1")
    assert (stopped.status, stopped.out) == (3, "")
    assert cli(*suggested(stopped, "To carry on"), "--hint", "hint:on").out == "1 on (on)\n"
    assert executions() == ["step 1"]


def test_a_budget_that_ends_in_a_sub_agent_does_not_ask_again_about_an_approved_call(cli, agent):
    inner = "await task({description: '1 ;' + '; 2'})"
    paused = agent(f"await tools.refund({{amount: 50}}) + {inner}")
    stopped = cli(*suggested(paused, "To approve"), "--max-steps", "1", "--json")
    assert (stopped.json["status"], stopped.json["pending"]) == ("stopped", [])
    assert agent().out == "refunded 502\n" and executions() == ["refund 50"]


def test_forking_with_hints(agent, endpoint):
    assert agent(THREE_STEPS).out == "1 \n"
    forking = ["--fork", "a=hint:left", "--fork", "b=hint:right", "--after-step", "1"]

    outcome = agent(*forking)

    assert outcome.status == 0 and executions() == ["step 1"] and len(endpoint.requests) == 4 + 2 * 3
    assert any("1 left (left)" in line and "1 right (right)" in line for line in outcome.out.splitlines())
    again = agent(*forking, "--json").json
    assert [(each["name"], each["answer"]) for each in again["branches"]] == [
        ("job.a", "1 left (left)"),
        ("job.b", "1 right (right)"),
    ]
    assert len(endpoint.requests) == 10
    for record in Path("results").iterdir():
        transcripts = [path.read_text().splitlines() for path in sorted(record.glob("*.jsonl"))]
        assert list(map(len, transcripts)) == [5, 5, 3]
    assert agent("--name", "job.b", "seen.length").out == "2 (right)\n"
    assert agent("--fork", "a=other", "--after-step", "1").is_refusal("already a run named 'job.a'")
    assert agent("--fork", "c=", "--after-step", "9").is_refusal("4 steps")
    assert len(list(Path("results").iterdir())) == 2


def test_a_finished_run_is_forked_before_its_answer_and_one_failure_ends_one_branch(agent, endpoint):
    endpoint.respond = lambda messages: 400 if messages[-1]["content"] == "hint:bad" else obey(messages)
    outcome = agent("5", "--fork", "good=hint:good", "--fork", "bad=hint:bad", "--json")
    good, bad = outcome.json["branches"]
    assert (outcome.status, outcome.json["answer"], good["answer"]) == (1, "5", "5 (good)")
    assert "HTTP 400" in bad["error"] and "job.bad failed" in outcome.err


def test_branches_of_a_paused_run_wait_for_their_own_approval(cli, agent):
    agent("await tools.refund({amount: 50})")
    forked = agent("--fork", "a=hint:a")
    assert forked.status == 3 and cli(*suggested(forked, "To approve")).out == "refunded 50 (a)\n"
    assert agent().status == 3 and executions() == ["refund 50"]


def test_a_script_that_branches(cli, agent):
    paused = agent("await tools.step({n: 1}) + await branch(['x', 'y']) + await branch([1, 2])")
    outcome = cli(*suggested(paused, "To run them all"), "--json")
    assert outcome.status == 0 and {each["name"]: each["answer"] for each in outcome.json["branches"]} == {
        f"job.{way}/{n}": f"1{way}{n}" for way in "xy" for n in (1, 2)
    }
    assert cli(*suggested(cli(*suggested(paused, "To take one")), "To take one")).out == "1x1\n"
    assert executions() == ["step 1"]


@pytest.mark.parametrize(("status", "words"), [(401, "Check OPENAI_API_KEY"), (404, "HTTP 404")])
def test_a_failing_model_gives_one_line_and_loses_nothing(agent, endpoint, status, words):
    endpoint.respond = lambda _: status
    assert agent("1 + 1").is_refusal(words)
    endpoint.respond = obey
    assert agent().out == "2\n"


def test_an_unreachable_endpoint_gives_one_line_without_its_password(cli, endpoint):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}/v1"
        outcome = cli("agent", "task", "--model", "any", "--base-url", f"http://user:secret@{address}")
    assert outcome.is_refusal(f"Cannot reach http://{address}")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["task"], "Give a --model"),
        (["task", "--model", "openai:gpt-5"], "Set OPENAI_API_KEY"),
        (["task", "--model", "gpt-5"], "PROVIDER:NAME"),
        (["task", "--model", "nobody:model"], "Cannot use the model"),
        (["task", "--model", "m", "--base-url", "localhost"], "--base-url takes"),
        (["MODEL"], "Give a TASK"),
        ([" ", "MODEL"], "TASK is empty"),
        (["task", "MODEL", "--name", "a\nb"], "printable"),
        (["task", "MODEL", "--fork", "=hint"], "NAME=HINT"),
        (["task", "MODEL", "--fork", "Keep the cost down"], "NAME=HINT"),
        (["task", "MODEL", "--fork", "a=1", "--fork", "a=2"], "Two branches"),
        (["task", "MODEL", "--after-step", "1"], "--fork"),
        (["task", "MODEL", "--tools", "absent.py"], "cannot be read"),
        (["task", "MODEL", "--tools", "clash.py"], "own tool named 'task'"),
        (["task", "MODEL", "--store", "clash.py"], "not a forkpoint store"),
        (["MODEL", "--name", "job"], "no store"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(cli, endpoint, given, words):
    Path("clash.py").write_text("def task():\n    pass\n" * 10)
    arguments = [word for each in given for word in (endpoint.options if each == "MODEL" else [each])]
    assert cli("agent", *arguments).is_refusal(words)
    assert not endpoint.requests and not Path("forkpoint.db").exists()


def test_an_unknown_run_lists_the_known_ones(cli, agent):
    agent("1")
    assert cli("agent", "--name", "jog", "--hint", "text").is_refusal("'jog'", "The latest are: job.")


def test_labels_are_listed_inherited_and_told_to_tools(cli, agent):
    Path("whose.py").write_text(
        "from forkpoint import current_call\ndef whose() -> str:\n    return current_call().labels['tenant']"
    )
    assert agent("await tools.whose()", "--tools", "whose.py", "--label", "tenant=acme").out == "acme\n"
    agent("--fork", "other=again", "--tools", "whose.py")
    assert len(cli("ls", "--label", "tenant=acme", "--json").json) == 2
    assert agent("1", "--label", "tenant=other").is_refusal("does not have the label")

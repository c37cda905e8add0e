import os
from pathlib import Path

import pytest

from tests.cli.shell import executions

TOOLS = ("--tools", "shop.py")
REFUND = "const price = await tools.lookUp({order: 7}); await tools.refund({order: 7}).catch(e => e.message)"


def test_a_plain_run_prints_output_and_value_and_leaves_nothing(cli):
    Path("a.js").write_text('console.log("hi"); ({sum: [1 + 1, "x"]})')
    outcome = cli("run", "a.js")
    assert (outcome.status, outcome.out, outcome.err) == (0, 'hi\n{sum: [2, "x"]}\n', "")
    assert sorted(os.listdir()) == ["a.js", "shop.py"]


def test_the_same_command_prints_the_recorded_result(job):
    first, second = (job("console.log(1); await tools.lookUp({order: 2})", "--json") for _ in range(2))
    assert first.json == second.json
    assert first.err == "" and "recorded result" in second.err
    assert first.json == {
        "name": "job",
        "status": "done",
        "value": 20,
        "stdout": "1\n",
        "error": None,
        "pending": [],
        "notes": [],
    }
    assert executions() == ["look_up 2"]


def test_later_scripts_see_variables_and_an_id_runs_the_same_text_again(job):
    job("let laps = 0")
    assert [job("++laps", *options).out for options in ((), (), ("--id", "again"))] == ["1\n", "1\n", "2\n"]


def test_a_store_without_a_name_uses_the_scripts(cli):
    Path("nightly.js").write_text("1")
    assert cli("run", "nightly.js", "--store", "runs.db", "--fsync", "--json").json["name"] == "nightly"
    assert [run["name"] for run in cli("ls", "--store", "runs.db", "--json").json] == ["nightly"]


def test_a_script_that_throws(cli, job):
    outcome = job('console.log("before"); throw new RangeError("no")')
    assert (outcome.status, outcome.out) == (1, "before\n")
    assert outcome.err.startswith("RangeError: no\n")
    again = cli("run", "job.js", "--name", "job")
    assert (again.status, again.out) == (1, "before\n") and "a new --id" in again.err


@pytest.mark.parametrize(
    ("code", "option"),
    [
        ("for (;;);", ("--compute-seconds", "0.01")),
        ("new Uint8Array(20e6).length", ("--memory-mib", "16")),
        ("for (const order of [1, 2]) await tools.lookUp({order})", ("--max-calls", "1")),
        ("await branch([1, 2, 3])", ("--max-branches", "2")),
    ],
)
def test_limits(job, code, option):
    assert job(code, *option, "--json").json["status"] == "error"


@pytest.mark.parametrize(
    ("decision", "value", "refunds"),
    [
        (("approve", "job", "2"), "refunded 7", ["refund 7"]),
        (("approve", "job", "--all"), "refunded 7", ["refund 7"]),
        (("reject", "job", "2", "--reason", "too old"), "The call to refund was rejected: too old", []),
        (("resume", "job", "--approve", "2"), "refunded 7", ["refund 7"]),
        (("resume", "job", "--reject", "2"), "The call to refund was rejected.", []),
        (("resume", "job", "--edit", '2={"order": 8}'), "refunded 8", ["refund 8"]),
        (("resume", "job", "--result", '2="a=b"'), "a=b", []),
    ],
)
@pytest.mark.parametrize("with_tools", [True, False])
def test_decisions(cli, job, decision, value, refunds, with_tools):
    paused = job(REFUND, "--json")
    assert paused.status == 3
    assert paused.json["pending"] == [
        {"id": "2", "tool": "refund", "args": {"order": 7}, "reason": "approval"}
    ]
    outcome = cli(*decision, *TOOLS * with_tools, "--json")
    if not with_tools:
        assert (outcome.status, outcome.json["status"], executions()) == (0, "recorded", ["look_up 7"])
        outcome = job(REFUND, "--json")
    assert (outcome.status, outcome.json["value"]) == (0, value)
    assert executions() == ["look_up 7", *refunds]


def test_ask_gates_a_tool_and_the_next_command_keeps_the_pattern(job):
    outcome = job("await tools.lookUp({order: 1})", "--ask", "look*")
    assert (outcome.status, executions()) == (3, [])
    assert "approve job 1 --tools shop.py --ask 'look*'" in outcome.err


def test_a_forgotten_pattern_lets_no_call_run_unasked(cli, job):
    job(
        "await tools.refund({order: 1}); for (const order of [1, 2]) await tools.lookUp({order})",
        "--ask",
        "look*",
    )
    assert (cli("approve", "job", "1", *TOOLS).status, executions()) == (3, ["refund 1"])
    assert "--ask" in cli("approve", "job", "2").err
    assert cli("resume", "job").is_refusal("needs the tool 'look_up'", "no --tools")
    assert (cli("resume", "job", *TOOLS).status, executions()) == (3, ["refund 1", "look_up 1"])
    cli("cancel", "job")
    assert job("await tools.lookUp({order: 3})").out == "30\n"


def test_a_script_keeps_the_limits_that_it_started_with(cli, job):
    job("await tools.refund({order: 1}); await tools.lookUp({order: 1})", "--max-calls", "1")
    assert "No such option" in cli("approve", "job", "1", *TOOLS, "--max-calls", "2").err
    assert (cli("approve", "job", "1", *TOOLS, "--concurrency", "1").status, executions()) == (
        1,
        ["refund 1"],
    )


def test_whoever_approves_sees_every_argument_and_every_invisible_character(cli):
    Path("files.py").write_text("def write(text: str, path: str): ...")
    Path("a.js").write_text(
        r'await tools.write({text: "x".repeat(1e5), path: "zoë\u200b\u{e0041}"})', "utf-8"
    )
    shown = cli("run", "a.js", "--tools", "files.py", "--ask", "write").err
    assert r'"path": "zoë\u200b\udb40\udc41"} (cut' in shown and len(shown) < 3000


def test_a_pause_without_a_store_is_kept(cli):
    Path("a.js").write_text(REFUND)
    name = cli("run", "a.js", *TOOLS, "--json").json["name"]
    assert cli("approve", name, "2", *TOOLS).out == "refunded 7\n"
    assert executions() == ["look_up 7", "refund 7"]


def test_cancel_undoes_the_script(cli, job):
    job("let stage = 1")
    job("stage = 2; await tools.refund({order: 1})")
    assert job("stage").is_refusal("paused")
    cancelled = cli("cancel", "job", "--json")
    assert (cancelled.status, cancelled.json["error"]["type"]) == (0, "Cancelled")
    assert job("stage").out == "1\n"


def test_fork_show_and_rm(cli, job):
    job(REFUND)
    assert cli("fork", "job", "no").out == "no\n"
    yes = cli("fork", "no", "--json").json["name"]
    assert "rejected" in cli("reject", "no", "2", *TOOLS).out
    assert cli("approve", yes, "2", *TOOLS).out == "refunded 7\n"

    shown = cli("show", "job").out
    assert "  job (paused) *\n  └─ no (done, forked at 6)\n" + f"     └─ {yes} (done, forked at 7)\n" in shown
    assert "finished look_up #1" in shown and 'Call 2 needs approval: refund {"order": 7}' in shown
    assert cli("ls").out.splitlines()[2].endswith("job at 6")

    assert cli("rm", "job", "absent").is_refusal("absent")
    assert cli("rm", "job", "no").status == 0
    assert [run["name"] for run in cli("ls", "--json").json] == [yes]
    assert cli("show", yes, "--json").json["result"]["value"] == "refunded 7"
    assert executions() == ["look_up 7", "refund 7"]


def test_fork_at_a_listed_position(cli, job):
    job("let stage = 1")
    job("stage = 2")
    first_end = next(each for each in cli("show", "job", "--json").json["history"] if each["kind"] == "end")
    cli("fork", "job", "early", "--at", str(first_end["position"]))
    Path("ask.js").write_text("stage")
    assert cli("run", "ask.js", "--name", "early").out == "1\n"


def test_a_long_history_is_shortened(cli, job):
    job("for (let order = 0; order < 30; order++) await tools.lookUp({order})")
    assert "23 more" in cli("show", "job").out
    assert cli("show", "job", "--all").out.count("finished look_up") == 30


def test_branches_are_run_and_collected_once(cli, job):
    code = 'await tools.lookUp({order: await branch([1, 2])}) + await branch(["a", "b"])'
    assert "resume job --branches" in job(code).err
    for outcome in (cli("resume", "job", "--branches", *TOOLS, "--json"), job(code, "--branches", "--json")):
        found = [(each["values"], each["value"]) for each in outcome.json["branches"]]
        assert found == [([1, "a"], "10a"), ([1, "b"], "10b"), ([2, "a"], "20a"), ([2, "b"], "20b")]
        assert outcome.status == 0
    assert sorted(executions()) == ["look_up 1", "look_up 2"]


def test_a_branch_that_pauses_can_be_approved_even_without_a_store(cli):
    Path("a.js").write_text('await branch([true, false]) ? await tools.refund({order: 1}) : "kept"')
    outcome = cli("run", "a.js", *TOOLS, "--branches", "--json")
    paused, done = outcome.json["branches"]
    assert (outcome.status, done["value"]) == (3, "kept")
    assert cli("approve", paused["name"], "--all", *TOOLS).out == "refunded 1\n"
    assert cli("show", done["name"], "--json").json["result"]["value"] == "kept"


def test_a_run_without_tools_carries_on_at_once(cli):
    Path("a.js").write_text('await branch(["a", "b"])')
    cli("run", "a.js", "--name", "job")
    assert cli("resume", "job", "--result", '1="b"').out == "b\n"


def test_script_text_cannot_act_on_the_terminal(cli, job):
    text = r'"\x1b[2J\x9b1m\r\u202e\ud800"'
    outcomes = [
        job(f"console.log({text}); {text}"),
        job(f"throw new Error({text})"),
        job("await tools.refund({order: 1}) // \x1b[2J"),
        cli("show", "job"),
    ]
    printed = "".join(outcome.out + outcome.err for outcome in outcomes)
    assert "\\u001b[2J" in printed and not set(printed) & set("\x1b\x9b\r\u202e")

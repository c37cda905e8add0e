"""Staging, committing and reverting the runs of `forkpoint agent`, from the shell."""

import shlex
from pathlib import Path

import pytest

from tests.cli.shell import executions, spawn, wait_until

TOOLS = ("--tools", "desk.py")
STAGED = ("--fork", "low=hint:20", "--fork", "high=hint:30", "--effects", "stage")
REFUND = "await tools.refund({amount: HINT})"


def printed(outcome, label):
    words = shlex.split(outcome.err.partition(label)[2].splitlines()[1])
    return words[words.index("forkpoint") + 1 :]


def test_only_the_branch_that_is_committed_has_effects(cli, agent, endpoint):
    staged = agent(REFUND, *STAGED)
    assert (staged.status, executions()) == (0, [])
    plan = cli(*printed(staged, "job.high is staged"))
    assert 'refund  {"amount": 30}' in plan.out
    commit, asked = printed(plan, "To commit"), len(endpoint.requests)

    assert cli(*commit).is_refusal("needs the tool 'refund'", "--tools")
    assert cli("commit", "job.high", "--plan", "other", *TOOLS).is_refusal("stale")
    assert agent("--name", "job.high", "--fork", "c=").is_refusal("is staged")
    done = cli(*commit, *TOOLS, "--by", "ann")
    assert (done.status, executions(), len(endpoint.requests)) == (0, ["refund 30"], asked)
    assert "is staged" not in done.err

    assert cli(*commit, *TOOLS).is_refusal("adopted already")
    assert cli("commit", "job.low", *TOOLS).is_refusal("only one may be")
    assert "recorded answer" in agent(REFUND).err and executions() == ["refund 30"]
    assert "ann" in cli("calls", "job").out


def test_a_commit_waits_in_the_parent_for_approval_and_after_a_failure(cli, agent):
    code = "await tools.refund({amount: await branch([20, 30])}) ;; await tools.step({n: 1})"
    assert agent(code, "--branches", "--effects", "stage").status == 0
    paused = cli("commit", "job.20", *TOOLS)
    assert (paused.status, executions()) == (3, [])
    cli(*printed(paused, "To reject"))

    halted = agent()
    assert "rest_of_plan()" in halted.err and "To reject" not in halted.err
    assert cli("reject", "job", "--all").is_refusal("another task")
    assert (cli(*printed(halted, "To approve")).status, executions()) == (0, ["step 1"])


def test_a_plan_from_an_earlier_step_does_not_add_to_the_effects_that_followed_it(cli, agent):
    agent("0 ;; await tools.book({n: HINT + 5})")
    agent(*STAGED, "--after-step", "1")
    assert cli("commit", "job.low", *TOOLS).is_refusal("has called book")
    cli("revert", "job", "--since", "0", *TOOLS)
    agent("--fork", "new=hint:1", "--effects", "stage", "--after-step", "1")
    assert cli("commit", "job.new", *TOOLS).status == 0
    assert executions() == ["book 5", "unbook 5", "book 6"]


def test_a_commit_needs_the_same_guards(cli, agent):
    agent("await tools.step({n: HINT})", *STAGED, "--ask", "step")
    assert cli("commit", "job.low", *TOOLS).is_refusal("same --ask") and executions() == []


@pytest.mark.parametrize(
    ("options", "words"), [((), "goes with --fork"), ((*STAGED[:2], "--after-step", "1"), "--max-steps")]
)
def test_staging_is_refused_where_the_run_itself_would_have_the_effects(agent, options, words):
    assert agent("await tools.step({n: 1})", *options, "--effects", "stage").is_refusal(words)


def test_a_revert_is_recorded_and_the_model_is_told(cli, agent, endpoint):
    task = "await tools.step({n: 1}); await tools.book({n: 2}); await tools.book({n: 3})"
    agent(task)
    assert cli("revert", "job", *TOOLS).is_refusal("since position 0")
    assert cli("revert", "job", "--since", "0").is_refusal("--tools")
    for _ in range(2):
        reverted = cli("revert", "job", "--since", "0", *TOOLS)
        assert reverted.status == 0 and "step was not reverted" in reverted.err
        assert executions() == ["step 1", "book 2", "book 3", "unbook 3", "unbook 2"]
    calls = cli("calls", "job", "--json").json
    assert [call["reverted"] for call in calls[:3]] == [False, True, True]
    assert [call["earlier"] for call in calls[3:]] == ["3", "2"]

    assert "recorded answer" in agent(task).err and agent("6 * 7").out == "42\n"
    told = [each for each in endpoint.requests[-1]["messages"] if "been reverted" in str(each["content"])]
    assert len(told) == 1 and "book (2)" in told[0]["content"]


def test_a_run_is_not_reverted_in_the_middle_of_a_turn(cli, agent):
    agent("await tools.book({n: 2}); await tools.refund({amount: 50})")
    assert cli("revert", "job", "--since", "0", *TOOLS).is_refusal("not finished its turn")


def test_a_revert_that_was_cut_off_waits_for_a_decision(cli, agent):
    agent("await tools.book({n: 2})")
    Path("hold unbook 2").touch()
    process = spawn("revert", "job", "--since", "0", *TOOLS)
    try:
        wait_until(lambda: "unbook 2" in executions())
    finally:
        process.kill()
        process.communicate()
    Path("hold unbook 2").unlink()
    paused = cli("revert", "job", "--since", "0", *TOOLS)
    assert paused.status == 3 and executions() == ["book 2", "unbook 2"]
    assert cli(*printed(paused, "If it had,")).out == "Reverted 1 call(s).\n"
    assert "book (1)" in agent().out and executions() == ["book 2", "unbook 2"]

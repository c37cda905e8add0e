"""What the commands add to effects: ids, kept plans, advice, tables and files. tests/suite has the rules."""

import asyncio
import csv
import getpass
import io
import json
import shlex
import shutil
from pathlib import Path

import pytest

from forkpoint import Runs
from forkpoint.runs.plans import KEPT_PLANS
from tests.cli.shell import executions, finish, spawn

TOOLS = ("--tools", "ledger.py")
MAILS = "for (const to of [1, 2, 3]) await tools.mail({to}); 'all'"
BROKEN = "await tools.mail({to: 1}); null.name"
PAYMENTS = "for (const n of [1, 2, 3]) await tools.pay({order_id: n, amount: n / 10}).catch(() => 0)"
THREE_MAILS = ["mail 1", "mail 2", "mail 3"]


@pytest.fixture
def job(cli):
    shutil.copy(Path(__file__).with_name("ledger.py"), ".")

    def run(code, *options):
        Path("job.js").write_text(code)
        return cli("run", "job.js", *TOOLS, "--name", "job", *options)

    return run


def printed(outcome, label):
    """The words of the command that follows a label."""
    words = shlex.split(outcome.err.partition(label)[2].splitlines()[1])
    return words[words.index("forkpoint") + 1 :]


def test_a_file_whose_plan_was_approved_is_not_run_again_after_another_script(cli, job):
    assert cli(*printed(job(MAILS, "--dry-run"), "To approve it")).out == "all\n"
    assert job("6 * 7").out == "42\n"
    assert "recorded result" in job(MAILS).err and executions() == THREE_MAILS


def test_a_run_with_no_name_is_kept_when_it_fails_and_the_printed_command_repairs_it(cli, job):
    Path("my job.js").write_text(BROKEN)
    failed = cli("run", "my job.js", *TOOLS, "--max-calls", "7")
    assert failed.status == 1 and "run it with --repair" in failed.err
    Path("my job.js").write_text(MAILS)
    command = printed(failed, "To repair it")
    assert "--max-calls=7" in command
    assert (cli(*command).out, executions()) == ("all\n", THREE_MAILS)
    assert "recorded result" in cli(*command).err
    command.remove("--repair")
    assert "recorded result" in cli(*command).err and executions() == THREE_MAILS


def test_the_same_text_is_repaired_until_its_tool_is_back(job):
    Path("down").touch()
    assert [job(MAILS, *more).status for more in ([], ["--repair"], ["--repair"])] == [1, 1, 1]
    Path("down").unlink()
    assert job(MAILS, "--repair").out == "all\n"
    assert [job(MAILS, *more).out for more in ([], ["--repair"])] == ["all\n", "all\n"]
    assert executions() == THREE_MAILS


def test_the_same_command_carries_a_repair_on_after_a_kill(job):
    Path("down").touch()
    job(MAILS)
    Path("down").rename("die")
    assert finish(spawn("run", "job.js", *TOOLS, "--name", "job", "--repair")).status == -9
    assert (job(MAILS, "--repair").out, executions()) == ("all\n", THREE_MAILS)


def test_a_changed_call_needs_allow_changed(cli, job):
    job(BROKEN)
    stopped = job("await tools.mail({to: 1, text: '!'})", "--repair")
    assert "ChangedCallError" in stopped.err and "repair with --allow-changed" in stopped.err
    assert cli(*printed(stopped, "To run the changed calls as well:")).status == 0
    assert executions() == ["mail 1", "mail 1!"]


def test_a_forgotten_repair_shows_its_repeats(cli, job):
    job("await tools.pay({order_id: 1}); null.name")
    assert "run SCRIPT --name job --repair" in cli("approve", "job", "--all", *TOOLS).err
    assert "REPEATS call 1" in job("await tools.pay({order_id: 1})").err
    assert "(repeats call 1)" in cli("preview", "job", *TOOLS).out
    assert job("await tools.pay({order_id: 1})", "--repair").is_refusal("is paused")
    cli("cancel", "job")
    job("await tools.pay({order_id: 1})", "--id", "again")
    assert job("await tools.pay({order_id: 1})", "--id", "again", "--repair").is_refusal("an ordinary one")


def test_what_cannot_be_done_is_refused_and_changes_nothing(cli, job):
    assert job(MAILS, "--repair").is_refusal("forkpoint.db")
    job(MAILS)
    before = cli("export", "job").out
    assert job("1", "--repair").is_refusal("nothing to repair")
    assert job("1", "--allow-changed").is_refusal("--repair")
    assert job("1", "--effects", "stage").is_refusal("--branches")
    assert job("1", "--dry-run", "--id", "a").is_refusal("--id")
    assert job("1", "--language", "python").is_refusal("keeps its language")
    assert cli("run", "job.js", "--repair").is_refusal("--name")
    assert cli("preview", "job", *TOOLS).is_refusal("nothing to preview")
    assert cli("approve", "job", "--plan", "absent").is_refusal("no plan")
    assert cli("approve", "job", "--plan", "absent", "--all").is_refusal("as it was shown")
    assert cli("plan", "job").is_refusal("not a staged branch")
    assert cli("commit", "job", *TOOLS).is_refusal("not a staged branch")
    assert cli("revert", "job").is_refusal("--tools")
    assert cli("revert", "job", *TOOLS, "--by", "a\nb").is_refusal("printable")
    assert cli("export", "job", "-o", "forkpoint.db").is_refusal("no exported run")
    assert (cli("export", "job").out, executions()) == (before, THREE_MAILS)


def test_a_plan_is_amended_in_steps_and_approved_by_someone_with_no_tools(cli, job):
    job(PAYMENTS)
    assert cli("preview", "job").is_refusal("no --tools")
    whole = cli("preview", "job", *TOOLS, "--json").json
    assert whole["summary"] == [{"tool": "pay", "calls": 3, "totals": {"amount": "0.6"}}]
    first, second, _ = (call["id"] for call in whole["calls"])
    fewer = cli("preview", "job", *TOOLS, "--plan", whole["id"], "--reject", first, "--json").json
    edit = ("--edit", f'{second}={{"order_id": 2, "amount": "19.99"}}')
    last = cli("preview", "job", *TOOLS, "--plan", fewer["id"], *edit, "--json").json
    shown = cli("plan", "job", last["id"]).out
    assert "pay: 2 calls, total amount 20.29" in shown and "edited from" in shown and "Left out" in shown

    assert "Recorded" in cli("approve", "job", "--plan", last["id"]).err and executions() == []
    assert cli("approve", "job", "--plan", whole["id"], *TOOLS).is_refusal("stale")
    assert cli("preview", "job", "--plan", whole["id"], *TOOLS).is_refusal("stale")
    assert cli("resume", "job", *TOOLS).status == 0
    assert executions() == ["pay 2 19.99", "pay 3 0.3"]
    assert {call["decided_by"] for call in cli("calls", "job", "--json").json} == {getpass.getuser()}


def test_a_dry_run_is_approved_with_the_tools_and_limits_that_it_had(cli, job):
    code = "await tools.mail({to: 1}); console.log('x'.repeat(500))"
    shown = job(code, "--dry-run", "--ask", "mail", "--max-output-chars", "100")
    id = shown.out.split()[1]
    assert cli("approve", "job", "--plan", id).is_refusal("other tools", "no --tools")
    assert cli("approve", "job", "--plan", id, *TOOLS).is_refusal("--ask")
    assert executions() == []
    approved = cli(*printed(shown, "To approve"))
    assert approved.status == 0 and approved.out.count("x") <= 100
    assert "recorded result" in job(code).err and executions() == ["mail 1"]


def test_a_plan_says_when_it_may_be_incomplete(job):
    shown = job("await tools.pay({order_id: 1, amount: await tools.mail({to: 1})})", "--dry-run").out
    assert "uses a made-up result" in shown and "may be incomplete" in shown and "total amount" not in shown


def test_only_the_latest_plans_are_kept_and_they_go_with_their_run(cli, job):
    ids = [
        job(f"tools.mail({{to: {n}, text: 'private'}})", "--dry-run", "--json").json["id"]
        for n in range(KEPT_PLANS + 1)
    ]
    assert cli("plan", "job", ids[0]).is_refusal("no plan") and cli("plan", "job", ids[1]).status == 0
    cli("rm", "job")
    assert not any(b"private" in file.read_bytes() for file in Path().glob("forkpoint.db*"))


def test_a_commit_that_waits_for_a_call_outside_its_plan_is_listed(cli, job):
    job("1")
    cli("fork", "job", "b", "--effects", "stage")
    job(
        "await tools.pay({order_id: 1}); await tools.pay({order_id: 2, amount: await tools.mail({to: 1})})",
        "--name",
        "b",
    )
    id = cli("plan", "b", "--json").json["id"]
    assert cli("approve", "b", "--plan", id, *TOOLS).is_refusal("forkpoint commit")
    assert cli("commit", "b", "--plan", id).is_refusal("Nothing was committed", "no --tools")
    assert cli("commit", "b", "--plan", id, *TOOLS).status == 3
    [_, branch] = cli("ls", "--json").json
    assert (branch["status"], branch["pending"][0]["args"]) == ("paused", {"order_id": 2, "amount": "sent"})
    assert cli("approve", "b", "--all", *TOOLS).status == 0
    assert cli("commit", "b", *TOOLS).is_refusal("committed already")
    assert executions() == ["pay 1 0", "mail 1", "pay 2 sent"]


def test_the_library_records_who_decided(cli, job):
    async def decide():
        async with Runs("forkpoint.db") as runs:
            await runs.decide("job", edit={"1": {"order_id": 1, "amount": 5}}, by="finance")

    job("await tools.pay({order_id: 1, amount: 50})")
    asyncio.run(decide())
    cli("resume", "job", *TOOLS)
    cli("revert", "job", *TOOLS, "--by", "audit")
    _, paid, undone = cli("calls", "job").out.splitlines()
    assert paid.endswith('edited by finance, was {"order_id": 1, "amount": 50}, reverted')
    assert "revert(pay)" in undone and undone.endswith("by audit")


def test_no_cell_of_the_csv_is_a_formula(cli, job):
    texts = [
        "=1+1",
        "+1",
        "-1+1",
        "@SUM(1)",
        "\t=1",
        " =1",
        "\r=1",
        "a;=1",
        'a;"=1',
        "\uff1d1",
        "a,\n\x1b[2J",
        -5,
    ]
    job(f"for (const value of {json.dumps(texts)}) await tools.echo({{value}}); tools.pay({{order_id: 1}})")
    cli("reject", "job", "--all", "--by", "=cmd|' /C calc'!A0")
    text = cli("calls", "job", "--csv").out
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [json.loads(row["result"]) for row in rows[:-1]] == texts
    assert rows[-1]["decided_by"] == "'=cmd|' /C calc'!A0"
    for delimiter in ",;":
        cells = {cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row}
        assert {cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@\uff1d"))} <= {"-5"}
    assert "\x1b" not in text + cli("calls", "job").out


def test_an_exported_run_replays_however_it_was_saved(cli, job):
    job(MAILS)
    text = cli("export", "job").out
    for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.strip().encode()):
        Path("job.run").write_bytes(saved)
        assert (
            cli("replay", "job.run", "--script", "job.js").out == "As recorded: 1 script(s) and 3 call(s).\n"
        )
    Path("job.js").write_text(MAILS.replace("3]", "4]"))
    differs = cli("replay", "job.run", "--script", "job.js", "--json")
    assert differs.status == 1 and '{"to":4}' in differs.json["difference"]
    for saved, why in (
        (text.encode("utf-16"), "UTF-16"),
        (text[:-9].encode(), "cut short"),
        (b"", "not a file"),
    ):
        Path("job.run").write_bytes(saved)
        assert cli("replay", "job.run").is_refusal(why)
    assert executions() == THREE_MAILS


def test_a_python_file_is_python_also_for_whoever_approves_its_plan(cli, job):
    assert cli("warm", "python").out == "python is ready.\n"
    Path("job.py").write_text("[await tools.pay(n) for n in (1, 2)]")
    shown = cli("run", "job.py", *TOOLS, "--name", "job", "--dry-run")
    assert cli(*printed(shown, "To approve")).out == "['paid', 'paid']\n"
    assert cli("show", "job", "--json").json["language"] == "python"
    assert job("1").is_refusal("keeps its language")

"""What the commands show of script runs that are still running, or whose names are long."""

from pathlib import Path

from tests.cli.conftest import cli, job  # noqa: F401
from tests.cli.shell import executions, finish, spawn, wait_until
from tests.store import servers
from tests.store.conftest import postgres  # noqa: F401


def test_a_gated_call_beside_a_slow_one_is_listed_shown_and_approved_at_once(cli):  # noqa: F811
    Path("job.js").write_text("(await Promise.all([tools.refund({order: 7}), tools.block()]))[0]")
    process = spawn("run", "job.js", "--tools", "shop.py", "--name", "job")
    try:
        wait_until(executions)
        [run] = cli("ls", "--json").json
        assert (run["status"], [call["tool"] for call in run["pending"]]) == ("running", ["refund"])
        assert cli("ls").out.splitlines()[1].split()[:4] == ["job", "running", "script", "1"]
        assert 'Call 1 needs approval: refund {"order": 7}' in cli("show", "job").out
        approved = cli("approve", "job", "--all", "--tools", "shop.py")
        assert approved.status == 0 and "Another process is running" in approved.err
        wait_until(lambda: "refund 7" in executions())
    finally:
        Path("go").touch()
        outcome = finish(process)
    assert (outcome.out, executions()) == ("refunded 7\n", ["block", "refund 7"])


def test_nested_branches_of_a_long_name_do_not_collide(cli, job):  # noqa: F811
    for last in "ab":
        outcome = job(
            "await branch([1, 2]) + await branch([10, 20])",
            "--name",
            "n" * 194 + last,
            "--branches",
            "--json",
        )
        assert [each["value"] for each in outcome.json["branches"]] == [11, 21, 12, 22]
    assert len({run["name"] for run in cli("ls", "--json").json}) == 2 * 7


def test_a_postgres_address_works_and_its_password_is_never_printed(cli, job, postgres):  # noqa: F811
    store = ("--store", servers.address_of(postgres))
    paused = job("await tools.refund({order: 7})", *store)
    assert paused.status == 3 and "--store 'postgresql://tests@/postgres?" in paused.err
    outcomes = [paused, cli("approve", "job", "1", *store), cli("show", "absent", *store)]
    outcomes.append(cli("agent", "--name", "job", "--hint", "text", *store))
    assert outcomes[-1].is_refusal("no agent run named 'job'")
    assert not any(servers.PASSWORD in each.out + each.err for each in outcomes)
    assert cli("resume", "job", "--tools", "shop.py", *store).out == "refunded 7\n"
    assert cli("rm", "job", *store).status == 0 and cli("ls", "--json", *store).json == []


def test_runs_are_labelled_and_listed_in_pages(cli, job):  # noqa: F811
    for name, tenant in [("a", "acme"), ("b", "other"), ("c", "acme")]:
        job("await tools.refund({order: 7})", "--name", name, "--label", f"tenant={tenant}")
    job("await tools.refund({order: 7})", "--label", "tenant=acme")  # it is kept once it pauses
    wanted = ("ls", "--status", "paused", "--label", "tenant=acme")
    first = cli(*wanted, "--limit", "2")
    assert [line.split()[0::6] for line in first.out.splitlines()[1:]] == [[n, "tenant=acme"] for n in "ac"]
    [last] = cli(*wanted, "--after", first.err.split()[-1], "--json").json
    assert last["name"].startswith("job") and last["labels"] == {"tenant": "acme"}
    assert cli("ls", "--older-than", "1h", "--json").json == []
    assert job("1", "--name", "b", "--label", "tenant=acme").is_refusal("does not have the label")
    assert cli("ls", "--older-than", "30").is_refusal("30d")
    assert cli("ls", "--label", "acme").is_refusal("KEY=VALUE")


def test_waiting_calls_are_listed_checked_and_recovered(cli, job):  # noqa: F811
    job("await tools.refund({order: 7})", "--name", "a")
    assert cli("pending").out == 'a: Call 1 needs approval: refund {"order": 7}\n'
    assert cli("pending", "--json").json["call"]["args"] == {"order": 7}
    assert cli("check", "--tools", "shop.py").status == 0
    Path("new.py").write_text(
        Path("shop.py").read_text().replace("def refund(order", "def refund(why: str, order")
    )
    broken = cli("check", "--tools", "new.py")
    assert broken.status == 1 and broken.out.startswith("a: call 1: Its arguments do not fit refund")
    cli("approve", "a", "1")
    stuck = cli("recover", "--json")
    assert stuck.status == 1 and [each["status"] for each in stuck.json] == ["stuck"]
    assert cli("recover", "--tools", "shop.py").out == "a: done\n"
    assert executions() == ["refund 7"] and cli("pending").out == ""

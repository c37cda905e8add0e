"""What the commands show of script runs that are still running, or whose names are long."""

from tests.cli.conftest import cli, job  # noqa: F401
from tests.store import servers
from tests.store.conftest import postgres  # noqa: F401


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
    assert outcomes[-1].is_refusal("SQLite file")
    assert not any(servers.PASSWORD in each.out + each.err for each in outcomes)
    assert cli("resume", "job", "--tools", "shop.py", *store).out == "refunded 7\n"
    assert cli("rm", "job", *store).status == 0 and cli("ls", "--json", *store).json == []

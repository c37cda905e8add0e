"""What the commands show of script runs that are still running, or whose names are long."""

from tests.cli.conftest import cli, job  # noqa: F401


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

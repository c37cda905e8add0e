"""The manual's table of exceptions is the suite's own."""

import re
from fnmatch import filter as matching
from pathlib import Path

from tests.suite import exceptions
from tests.suite.languages import READERS
from tests.suite.scenarios import HOSTS

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs" / "guarantees.md").read_text(encoding="utf-8")


def test_the_manual_shows_the_table_of_exceptions():
    table = exceptions.as_markdown()
    assert f"\n\n{table}\n\n" in PAGE, f"Put this table in docs/guarantees.md:\n\n{table}"


def test_the_manual_lists_every_host():
    listing = PAGE.partition("\n| Host |")[2].partition("\n\n")[0]
    named = re.findall(r"`(\w+)`", " ".join(line.split("|")[1] for line in listing.splitlines()[2:]))
    assert sorted(named) == HOSTS


def test_every_exception_names_real_hosts_and_is_needed():
    scenarios = "".join(path.read_text(encoding="utf-8") for path in HERE.glob("test_*.py"))
    for key, row in exceptions.TABLE.items():
        assert all(matching(HOSTS, pattern) for pattern in row.hosts), key
        assert key in READERS or re.search(rf'@scenario\(.*"{key}"', scenarios), key

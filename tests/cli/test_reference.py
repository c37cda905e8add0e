import re
import shlex
from pathlib import Path

from forkpoint.cli.exits import Exit
from tests.cli.reference import MARKER, PAGE, current_page


def test_the_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "Run `python -m tests.cli.reference`."


def test_every_exit_status_is_documented():
    listed = re.findall(r"^\| (\d+) \|", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    assert list(map(int, listed)) == list(Exit)


def test_the_guide_shows_what_happens(cli):
    guide = PAGE.read_text(encoding="utf-8").split(MARKER)[0]
    for content, name in re.findall(r"```\w+\n((?:#|//) (\S+)\n.*?)```", guide, re.DOTALL):
        Path(name).write_text(content)
    console = "".join(re.findall(r"```console\n(.*?)```", guide, re.DOTALL))
    steps = re.findall(r"^\$ forkpoint (.*)\n((?:(?!\$ ).*\n)*)", console, re.MULTILINE)
    assert set(re.findall(r"```(\w+)", guide)) == {"python", "js", "console"}, "no other kind of block is run"
    assert len(steps) == console.count("$ ") > 0
    plan = None
    for command, shown in steps:
        outcome = cli(*shlex.split(command.replace("PLAN", plan or "")))
        printed = re.sub(r"\S+ -m forkpoint", "forkpoint", outcome.out + outcome.err)
        if made := re.match(r"Plan (\w+)", printed):  # its id depends on the time
            plan = made[1]
        assert (printed.replace(plan, "PLAN") if plan else printed) == shown

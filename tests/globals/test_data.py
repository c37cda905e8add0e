"""Locales and time zones come from pinned packages, and no script ever sees another release of them."""

import copy
import shutil
import sys
from pathlib import Path

import pytest
import tzdata

from forkpoint import ForkpointError, Interpreter
from forkpoint.languages import registry
from forkpoint.languages.javascript.runtime import load
from forkpoint.languages.javascript.source.data import WrongPackage
from forkpoint.languages.javascript.source.data.zones import Zones
from forkpoint.languages.sources import Source

TOKYO = 'new Date(0).toLocaleString("de", {timeZone: "Asia/Tokyo"})'


@pytest.mark.parametrize("section", ["locales", "time_zones"])
async def test_another_release_stops_only_a_script_that_asks_and_loses_nothing(
    section, tmp_path, monkeypatch
):
    source = Source("javascript")
    source.rules = copy.deepcopy(source.rules)
    source.rules[section]["xxh3"] = "that of another release"
    ran = []

    async def charge() -> None:
        ran.append("charge")

    options = {"tools": [charge], "store": tmp_path / "runs.db", "name": "a"}
    with monkeypatch.context() as patch:
        patch.setitem(registry.loaded, source.id, load(source))
        async with Interpreter(**options) as js:
            assert (await js.run("+new Date('1/2/1970')")).value == 86_400_000
            with pytest.raises(ForkpointError, match=f"pip install {source.rules[section]['package']}"):
                await js.run(f"await tools.charge(); try {{ {TOKYO} }} catch {{ 'caught' }}")
    async with Interpreter(**options) as js:
        assert (await js.resume()).value == "1.1.1970, 09:00:00"
    assert ran == ["charge"]


def test_a_package_that_changes_under_a_running_process_is_noticed(tmp_path, monkeypatch):
    shutil.copytree(Path(tzdata.__file__).parent, tmp_path / "tzdata")
    monkeypatch.delitem(sys.modules, "tzdata")
    monkeypatch.syspath_prepend(tmp_path)
    zones = Zones(Source("javascript").rules["time_zones"])
    assert zones.offsets(zones.names["asia/tokyo"])["rule"] == "JST-9"
    shutil.copy(tmp_path / "tzdata/zoneinfo/Asia/Dubai", tmp_path / "tzdata/zoneinfo/Asia/Tokyo")
    with pytest.raises(WrongPackage):
        zones.offsets("Asia/Tokyo")


async def test_a_script_that_garbles_its_question_only_fails():
    async with Interpreter() as js:
        for garbled in ("'{'", """'["locale", 1, 2]'""", """'["zone", []]'"""):
            result = await js.run(f"JSON.stringify = () => {garbled}; {TOKYO}")
            assert result.error.type == "TypeError"
        assert (await js.run("6 * 7")).value == 42

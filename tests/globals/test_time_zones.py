import importlib.resources
import json
from datetime import datetime
from random import Random
from zoneinfo import ZoneInfo

from tests.globals.reference import assert_expressions_like_node, assert_like_node, evaluate

ZONES = [
    *("America/New_York", "America/Los_Angeles", "America/Chicago", "America/Phoenix", "America/Sao_Paulo"),
    *("Europe/London", "Europe/Dublin", "Europe/Berlin", "Asia/Kolkata", "Asia/Kathmandu", "Asia/Tokyo"),
    *("Australia/Sydney", "Australia/Lord_Howe", "America/Vancouver", "Africa/Lagos", "Etc/GMT+5", "UTC"),
]


async def test_local_times_and_names_are_nodes(rng: Random) -> None:
    function = """([timeZone, locale, timeZoneName, times]) =>
        times.map(new Intl.DateTimeFormat(locale, {timeZone, timeZoneName, hour: "2-digit", minute: "2-digit",
            day: "numeric", month: "short", year: "numeric", hourCycle: "h23"}).format)"""
    styles = [("en-US", "short"), ("en-US", "long"), ("en-GB", "short"), ("de", "long"), ("fr", "longOffset")]
    cases = [
        [zone, *style, [1705e9, 1721e9, *(rng.randint(10**12, 17 * 10**11) for _ in range(3))]]
        for zone in ZONES
        for style in styles
    ]
    await assert_like_node(function, cases)


async def test_every_zone_has_the_offsets_of_its_file(rng: Random) -> None:
    """Node has another release of the rules, so Python's reading of the same files is the judge here."""
    package = importlib.resources.files("tzdata")
    names = [name for name in (package / "zones").read_text().split() if name != "Factory"]
    cases, expected = [], []
    for name in names:
        with (package / "zoneinfo" / name).open("rb") as file:
            zone = ZoneInfo.from_file(file)
        times = [rng.randint(-3 * 10**9, 4 * 10**9) for _ in range(3)]
        cases.append([name, times])
        expected.append([f"{datetime.fromtimestamp(time, zone):%Y-%m-%d %H:%M:%S}" for time in times])
    code = f"""{json.dumps(cases)}.map(([timeZone, times]) =>
        times.map((time) => new Date(time * 1000).toLocaleString("sv-SE", {{timeZone}})))"""
    assert await evaluate(code) == expected


async def test_the_moments_at_which_clocks_change() -> None:
    changes = [
        *(
            ["America/New_York", each]
            for each in ("2024-03-10T07:00Z", "2024-11-03T06:00Z", "2006-04-02T07:00Z")
        ),
        *(["Europe/Dublin", each] for each in ("2030-03-31T01:00Z", "2030-10-27T01:00Z")),
        *(["Australia/Sydney", each] for each in ("2030-04-06T16:00Z", "2030-10-05T16:00Z")),
        ["America/Nuuk", "2025-03-30T01:00Z"],
        ["Pacific/Apia", "2011-12-30T10:00Z"],
    ]
    function = """([timeZone, text]) => [-1, 0].map((shift) =>
        new Date(Date.parse(text) + shift).toLocaleString("en-US", {timeZone, timeZoneName: "short"}))"""
    await assert_like_node(function, changes)


async def test_names_of_zones() -> None:
    await assert_expressions_like_node("""
        ["america/new_york", "US/Pacific", "Etc/UTC", "GMT", "Zulu", "Etc/GMT-3"].map((timeZone) => \
            Intl.DateTimeFormat("en", {timeZone}).resolvedOptions().timeZone)
        Intl.DateTimeFormat("en", {timeZone: "Mars/Olympus"})
        Intl.DateTimeFormat("en", {timeZone: "../zones"})
        Intl.DateTimeFormat("en", {timeZone: ""})
        ["Europe/Paris", "UTC", "US/Pacific"].map((name) => Intl.supportedValuesOf("timeZone").includes(name))
        new Date(new Date(0).toLocaleString("en-US", {timeZone: "Asia/Tokyo"})).getHours()
    """)

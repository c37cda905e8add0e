"""Every locale that we have writes everyday dates, numbers and phrases as Node does."""

import json

from forkpoint import Interpreter
from forkpoint.languages.sources import Source
from tests.globals.reference import assert_expressions_like_node, assert_like_node, evaluate

RULES = Source("javascript").rules["locales"]
TAGS = [*RULES["tags"], *RULES["tags_with_scripts"]]
# The others are other names for these, such as de-DE for de.
DISTINCT = [tag for tag in TAGS if len(tag) == 2 or tag[:2] in ("en", "es")]
DISTINCT = [tag for tag in DISTINCT if tag not in ("en-US", "es-ES")]
DISTINCT += ["de-AT", "de-CH", "fr-CA", "pt-PT", "zh-TW"]


def options_in(lines: str) -> list[dict[str, str]]:
    """A word is an option and its value, or a field in digits, which may have a 2 for two of them."""

    def option(word: str) -> list[str]:
        return word.split("=") if "=" in word else [word.rstrip("2"), "2-digit" if "2" in word else "numeric"]

    return [dict(map(option, each.split())) for each in lines.replace("\n", "|").strip("| ").split("|")]


async def test_the_defaults_of_every_tag() -> None:
    function = """(locale) => [new Date(17e11).toLocaleDateString(locale),
        (-1234567.8).toLocaleString(locale),
        Intl.NumberFormat(locale.toUpperCase()).resolvedOptions().locale.replace("nb-NO", "nb")]"""
    await assert_like_node(function, TAGS)


async def test_dates() -> None:
    formats = options_in("""
        timeZoneName=shortOffset | dateStyle=full timeStyle=short | dateStyle=long timeStyle=medium
        dateStyle=medium timeStyle=short | dateStyle=short timeStyle=short | timeStyle=medium hourCycle=h23
        year month2 day2 | year month=long day | year month=short day hour2 minute2 | month=long year
        weekday=long year month=long day | weekday=short month=short day | weekday=long month=long day
        month=short day | month day | month=long | weekday=long | hour | hour minute2 hourCycle=h12""")
    # Some releases of Node have AM and PM for Korean. Earlier and later ones have the Korean words.
    function = f"""(locale) => [{{}}, ...{json.dumps(formats)}].map((options) => new Date(1721001845000)
        .toLocaleString(locale, {{...options, timeZone: "America/St_Johns"}}).replace("오후", "PM"))"""
    await assert_like_node(function, DISTINCT)


async def test_numbers() -> None:
    formats = options_in("""
        style=percent | notation=compact | notation=compact compactDisplay=long | notation=scientific
        style=currency currency=USD signDisplay=always | style=currency currency=JPY
        style=currency currency=EUR currencySign=accounting | style=currency currency=USD notation=compact
        style=currency currency=CHF currencyDisplay=code | style=currency currency=EUR currencyDisplay=name
        style=currency currency=USD currencyDisplay=narrowSymbol | style=unit unit=kilometer-per-hour
        style=unit unit=liter-per-day unitDisplay=long""")
    function = f"""(locale) => {json.dumps(formats)}.map((options) =>
        [1, -1234.5, 21000, 2e9].map(new Intl.NumberFormat(locale, options).format).join(" "))"""
    await assert_like_node(function, DISTINCT)


async def test_plurals_relative_times_and_lists() -> None:
    function = """(locale) => [
        ...["cardinal", "ordinal"].map((type) => new Intl.PluralRules(locale, {type})).map((rules) =>
            [0, 1, 1.5, 2, 3, 5, 11, 21, 102, 1e6].map((number) => rules.select(number)).join()),
        [[-1, "day"], [3, "days"], [-5, "day"], [1234.5, "year"]].map(([count, unit]) =>
            new Intl.RelativeTimeFormat(locale, {numeric: "auto"}).format(count, unit).toLowerCase()),
        new Intl.ListFormat(locale).format(["a", "i"]),
        new Intl.ListFormat(locale, {type: "disjunction", style: "short"}).format(["a", "b", "c", "o"])]"""
    await assert_like_node(function, DISTINCT)


async def test_alphabets() -> None:
    words = (
        "aa Aa ab å ä æ ø ö z Z y ü u ñ nz o ó ch h i I ı İ c č ć ç côte coté ł lz я Яб ґ гя ї ія й 1 가 ا क"
    )
    function = f"(locale) => {json.dumps(words.split())}.sort(new Intl.Collator(locale).compare).join()"
    await assert_like_node(function, [tag for tag in DISTINCT if tag[:2] not in ("vi", "zh")])


async def test_everyday_uses() -> None:
    await assert_expressions_like_node("""
        new Date(0).toLocaleDateString("en-CA")
        new Date(0).toLocaleString("sv-SE", {timeZone: "Europe/Stockholm"})
        new Intl.DateTimeFormat("de", {dateStyle: "medium", timeStyle: "long"}).formatToParts(0)
        new Intl.DateTimeFormat("en-GB", {hour: "numeric", month: "short", day: "numeric"}).resolvedOptions()
        [0, 12, 15, 22].map((h) => new Date(h * 36e5).toLocaleTimeString("en", {dayPeriod: "long"}))
        [-1e14, 8.64e15].map((t) => new Date(t).toLocaleDateString("en", {era: "short", timeZone: "Japan"}))
        new Intl.NumberFormat("fr", {style: "currency", currency: "EUR"}).formatToParts(-1234.5)
        new Intl.NumberFormat("de", {style: "unit", unit: "megabyte", notation: "compact"}).formatToParts(2e6)
        new Intl.RelativeTimeFormat("en", {style: "narrow"}).formatToParts(-1000, "hours")
        ["", "a", "abc"].map((list) => new Intl.ListFormat("en", {type: "unit"}).formatToParts([...list]))
        ["Iİi".toLocaleLowerCase("tr"), "ıi".toLocaleUpperCase("tr-TR"), "I".toLocaleLowerCase("de")]
        Intl.DateTimeFormat.supportedLocalesOf(["de-de", "xx"])
        Intl.supportedValuesOf("unit")
    """)


async def test_sorting_20_000_strings_within_the_default_limits() -> None:
    code = """
        const names = [...Array(2e4).keys()].map(i => `Étude ${i * 7919 % 20000} of the yearly report.pdf`);
        names.sort((a, b) => a.localeCompare(b, undefined, {numeric: true}));
        names.every((name, i) => name.startsWith(`Étude ${i} `))"""
    async with Interpreter() as js:
        assert (await js.run(code)).value is True


async def test_parts_are_the_scripts_own() -> None:
    code = """const format = new Intl.NumberFormat("en", {style: "currency", currency: "USD"});
        for (const part of format.formatToParts(1000)) part.value = "?";
        format.format(1000)"""
    assert await evaluate(code) == "$1,000.00"

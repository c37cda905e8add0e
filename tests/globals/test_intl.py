from random import Random
from typing import Any

from tests.globals.reference import assert_expressions_like_node, assert_like_node, evaluate


def some_of(rng: Random, choices: dict[str, list[Any]], chance: float) -> dict[str, Any]:
    return {name: rng.choice(values) for name, values in choices.items() if rng.random() < chance}


async def test_numbers(rng: Random) -> None:
    choices: dict[str, list[Any]] = {
        "style": ["percent", "currency", "currency"],
        "currencyDisplay": ["code", "narrowSymbol"],
        "minimumIntegerDigits": [2, 5],
        "minimumFractionDigits": [0, 1, 2, 4],
        "maximumFractionDigits": [0, 1, 2, 20],
        "minimumSignificantDigits": [1, 3],
        "maximumSignificantDigits": [1, 2, 5],
        "useGrouping": [True, False, "min2", "always"],
        "notation": ["compact", "compact", "scientific", "engineering"],
        "compactDisplay": ["long"],
        "signDisplay": ["always", "never", "exceptZero", "negative"],
        "roundingMode": [
            *("ceil", "floor", "expand", "trunc"),
            *("halfCeil", "halfFloor", "halfTrunc", "halfEven"),
        ],
        "trailingZeroDisplay": ["stripIfInteger"],
    }
    edges = ["0", "-0", "NaN", "Infinity", "-Infinity", "1.005", "2.5", "-0.5", "0.0004", "999.9995"]
    edges += ["999999", "99950", "1e21", "1e-7", "1e15", "1000"]

    def case() -> list[Any]:
        options = some_of(rng, choices, 0.22)
        options["currency"] = rng.choice(["USD", "USD", "eur", "JPY", "KWD", "CHF", "CAD", "SEK"])
        if "notation" not in options and rng.random() < 0.2:
            options["currencySign"] = "accounting"
        number = f"{rng.randint(-99999, 99999)}e{rng.randint(-7, 8)}"
        return [rng.choice(edges) if rng.random() < 0.4 else number, options]

    function = """([text, options]) => [Number(text).toLocaleString("en-US", options),
        new Intl.NumberFormat("en", options).formatToParts(Number(text)).map((part) => part.type).join()]"""
    await assert_like_node(function, [case() for _ in range(1500)])


async def test_dates(rng: Random) -> None:
    digits = ["numeric", "2-digit"]
    words = ["long", "short", "narrow"]
    styles = ["full", "long", "medium", "short"]
    dates = ["", "", "year", "month", "day", "year month", "month day", "year month day", "year month day"]
    times = ["", "", "hour", "minute", "hour minute", "minute second", "hour minute second"]

    def case() -> list[Any]:
        options = some_of(rng, {"hourCycle": ["h11", "h12", "h23", "h24"], "timeZone": ["UTC", "utc"]}, 0.3)
        if rng.random() < 0.2:
            options |= some_of(rng, {"dateStyle": styles, "timeStyle": styles}, 0.7)
        else:
            options |= some_of(rng, {"weekday": words, "timeZoneName": ["short", "long"]}, 0.25)
            for name in f"{rng.choice(dates)} {rng.choice(times)}".split():
                options[name] = rng.choice(digits + words if name == "month" else digits)
            if "day" not in options and ("year" in options or "month" in options):
                options.pop("weekday", None)
            if "second" in options and rng.random() < 0.3:
                options["fractionalSecondDigits"] = rng.randint(1, 3)
        method = rng.choice(["toLocaleString", "toLocaleDateString", "toLocaleTimeString", "format"])
        return [rng.randint(-(10**12), 4 * 10**12), method, options]

    function = """([time, method, options]) => (method === "format"
        ? new Intl.DateTimeFormat("en-US", options).format(time)
        : new Date(time)[method]("en-US", options)).replaceAll("\\u202f", " ")"""
    await assert_like_node(function, [case() for _ in range(1500)])


async def test_collation(rng: Random) -> None:
    choices: dict[str, list[Any]] = {
        "numeric": [True],
        "sensitivity": ["base", "accent", "case"],
        "caseFirst": ["upper", "lower"],
        "ignorePunctuation": [True],
    }
    alphabets = [
        "aAbB019 -_.",
        [chr(code) for code in range(128)],
        [*"aAáÀâäÅãeEéÈêëcçÇnñoOöøØłlsšzž12", "e\u0301"],
        ["ss", "ß", "SS", "ae", "æ", "Æ", "oe", "œ", "ä", "fi", "ﬁ", "'", "’", "t"],
        "aZ1$€£—😀🎉αΑάβωаБеёийяЯ中文日あか한글",
    ]

    def case() -> list[Any]:
        alphabet = rng.choice(alphabets)
        words = ["".join(rng.choices(alphabet, k=rng.randrange(4))) for _ in range(30)]
        return [words, some_of(rng, choices, 0.3)]

    function = """([words, options]) => {
        const { compare } = new Intl.Collator("en-US", options);
        words.sort((left, right) => left.localeCompare(right, undefined, options));
        return words.slice(1).map((word, i) => words[i] + "<=>"[compare(words[i], word) + 1] + word).join();
    }"""
    await assert_like_node(function, [case() for _ in range(200)])


async def test_everyday_uses() -> None:
    await assert_expressions_like_node("""
        (1234567.891).toLocaleString()
        (12345678901234567890123n).toLocaleString("en-US")
        new Intl.NumberFormat().format("12345678901234567890.125")
        [1000, null, undefined, "x"].map(Intl.NumberFormat(["en-US"]).format)
        [1234.5, null, "a", [1e6]].toLocaleString("en-US", {minimumFractionDigits: 2})
        new Float64Array([1234.5]).toLocaleString()
        (1).toLocaleString("en-US", {style: "currency"})
        new Date(0).toLocaleString("default", {month: "long"})
        new Date(5e7).toLocaleTimeString([], {hour: "2-digit", minute: "2-digit", hour12: false})
        new Date(NaN).toLocaleDateString()
        new Intl.DateTimeFormat().format(new Date(NaN))
        new Intl.DateTimeFormat("en-US", {dateStyle: "long"}).formatToParts(0)
        Intl.DateTimeFormat().resolvedOptions()
        new Intl.Collator("en", {numeric: true}).resolvedOptions()
        new Date(0).toLocaleString("en-US", {dateStyle: "long", hour: "numeric"})
        ["a".localeCompare(), "1".localeCompare(1), "É".toLocaleLowerCase()]
    """)


async def test_midnight_is_hour_zero_without_hour12() -> None:
    assert await evaluate("new Date(0).toLocaleTimeString('en-US', {hour12: false})") == "00:00:00"

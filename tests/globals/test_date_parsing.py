"""Text becomes the date that it does in Node, and text that is no date there is none here."""

from random import Random

from tests.globals.reference import assert_expressions_like_node, assert_like_node, evaluate

PARSE = "(text) => [Date.parse(text), +new Date(text)].join()"

FORMATS = """
    Y-M-D|Y-M|Y|Y-M-DTh:m|Y-M-DTh:m:sO|Y-M-DTh:m:s.fO|Y-M-Dth:m:sz|Y-M-D h:m|Y-M-D h:m:s.fO|Y-M-D h:m:s O
    Y/M/D|Y/M/D h:m:s|M/D/Y|M/D/Y, h:m:s P|D/M/Y|M-D-Y|D.M.Y|Y.M.D|M/D|M/Y|YMD|YMDThms|N D, Y|N D Y h:m P
    D N Y|D-N-Y|D-N-Y h:m:s|N Y|N D|N. D, Y|W, D N Y h:m:s O|W N D Y h:m:s O (R)|W N D h:m:s O Y|N Dth, Y
    N D, Y at h:m P|h:m N D Y|h:m:s|Y-N-D|Y N D|D/N/Y:h:m:s O|+0Y0-M-D|-00Y-M-DTh:mO|N D, Y h:m\u202fP|R Y
"""
OFFSETS = ["", "Z", " UTC", "GMT", "EST", "PDT", "CET", "+02", "-8", "+0530", "-03:30", "GMT+0100", "+24:00"]
PIECES = [*"0123456789--::..//,+ ()TZz\t\n\0\u00a0\u2028é_x"]
PIECES += ["00", "12", "31", "2024", "GMT", "pm", "Mar"]


async def test_the_reported_cases() -> None:
    texts = ["0000-00-00 00:00:00", "12/32/2024", "10.0.0.1", "Mar 5, 2024 3:04\u202fPM"]
    times = await evaluate(f"{texts}.map((text) => `${{+new Date(text)}}`)")
    assert times == ["NaN", "NaN", "NaN", "1709651040000"]


async def test_formats_with_possible_and_impossible_fields(rng: Random) -> None:
    def number(most: int) -> str:
        value = rng.choice([0, most, most + 1, 99]) if rng.random() < 0.12 else rng.randint(1, most)
        return f"{value:02}" if rng.random() < 0.9 else str(value)

    fields = {
        "Y": lambda: rng.choice([f"{rng.randint(1890, 2100)}"] * 5 + [number(98), "0000", "0099", "275760"]),
        "M": lambda: number(12),
        "D": lambda: number(31),
        "h": lambda: number(rng.choice([12, 23])),
        "m": lambda: number(59),
        "s": lambda: number(59),
        "f": lambda: "".join(rng.choices("00123456789", k=rng.randint(1, 12))),
        "O": lambda: rng.choice(OFFSETS),
        "P": lambda: rng.choice(["AM", "PM", "pm", "a.m."]),
        "N": lambda: rng.choice(["Jan", "February", "MAR", "may", "Sept", "Dec", "Okt", "Marathon"]),
        "W": lambda: rng.choice(["Mon", "Friday"]),
        "R": lambda: rng.choice(["Central European Time", "Q1", "Room", "a (b) c"]),
    }
    formats = [each for line in FORMATS.strip().split("\n") for each in line.strip().split("|")]

    def text() -> str:
        written = "".join(fields[each]() if each in fields else each for each in rng.choice(formats))
        at = rng.randint(0, len(written))
        slip = rng.choice(PIECES) if rng.random() < 0.25 else ""
        return written[:at] + slip + written[at + (rng.random() < 0.1) :]

    await assert_like_node(PARSE, [text() for _ in range(4000)])


async def test_the_formats_that_the_engine_reads(rng: Random) -> None:
    def text() -> str:
        date = f"{rng.randint(1000, 2999)}-{rng.randint(1, 12):02}-{rng.randint(1, 31):02}"
        seconds = f":{rng.randrange(60):02}.{rng.randrange(10**6):06}"[: rng.choice([0, 3, 7, 8, 10])]
        time = f"{rng.randrange(24):02}:{rng.randrange(60):02}{seconds}"
        return date + rng.choice("T ") + time + rng.choice(["", "Z", "+19:59", "-00:30", "+00:00"])

    await assert_like_node(PARSE, [text() for _ in range(500)])


async def test_noise(rng: Random) -> None:
    await assert_like_node(PARSE, ["".join(rng.choices(PIECES, k=rng.randint(0, 9))) for _ in range(3000)])


async def test_other_arguments_and_subclasses() -> None:
    await assert_expressions_like_node("""
        [Date.name, Date.length, Date.parse.length, typeof Date(), new Date(0).constructor === Date]
        [null, undefined, true, [], ["12/32/2024"], Object("1/2/2024"), new Date(5)].map((v) => +new Date(v))
        [{valueOf: () => 7}, {[Symbol.toPrimitive]: (hint) => hint.length}].map((v) => +new Date(v))
        new Date(1n)
        [new Date(2024, 1, 30), new Date(99, 0), Date.UTC(2024), structuredClone(new Date(1)) instanceof Date]
        (() => { class Day extends Date { a = 1 } const d = new Day("1/2/24"); return [d.a, +d] })()
        [Object.prototype.toString.call(new Date), Object.keys(Date), Date.parse(), Date.parse(2024)]
    """)

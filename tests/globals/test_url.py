from random import Random

from tests.globals.reference import assert_expressions_like_node, assert_like_node

SCHEMES = [
    "http://",
    "https://",
    "HTTPS://",
    "ws://",
    "ftp://",
    "file://",
    "redis://",
    "http:",
    "//",
    "",
    " http:\\\\",
]
USERS = ["", "", "", "", "me@", "me:p@ss@", ":@", "é:a:b@", "a b;=|@"]
HOSTS = [
    *("example.com", "EXAMPLE.com.", "localhost", "a_b-c.d", "bücher.de", "faß.de", "例え。テスト", "ΣΑΣ.gr"),
    *("😀.la", "ｅｘ.com", "xn--bcher-kva.de", "a%41.com", "a b", "a%b", "a<b", "", "a..b", "a\u00adb"),
    *("127.0.0.1", "0x7f.1", "017.0.0.1.", "4294967295", "4294967296", "1.2.3.256", "1.2.3.4.5", "a.1", "09"),
    *(
        "[::1]",
        "[1:0:0:2:0:0:0:3]",
        "[0:0:1:0:0:1:0:0]",
        "[::ffff:1.2.3.4]",
        "[1::2::3]",
        "[A:b:0:d:e:f:1:2]",
    ),
    *("[::]", "[1:2]", "[::1", "[::1.2.3]"),
]
PORTS = ["", "", "", "", ":80", ":443", ":08080", ":", ":65536", ":x", ":0"]
SEGMENTS = [
    "a",
    "b.txt",
    ".",
    "..",
    "%2e%2E",
    "",
    "a b",
    "é😀",
    "%zz",
    "{x}`",
    "a\\b",
    "a\tb",
    "x;y=1",
    "\ud800",
]
QUERIES = ["", "", "?", "?a=1&b=2", "?q=a b+c&q='é'", "?a=%ff%20&&=x&y", '??<>"']
FRAGMENTS = ["", "", "#", "#top", "#a b`é#?", " "]
BASES = ["https://u:p@example.com:8/a/b/c?q#f", "file:///C:/a/b", "redis://h/a/b", "file://h/x/y"]
PARTS = """(url) => ["href", "origin", "protocol", "username", "password", "host", "hostname", "port",
    "pathname", "search", "hash"].map((name) => url[name]).concat([...url.searchParams])"""


def path(rng: Random) -> str:
    return "".join("/" + rng.choice(SEGMENTS) for _ in range(rng.randrange(4)))


def tail(rng: Random) -> str:
    return path(rng) + rng.choice(QUERIES) + rng.choice(FRAGMENTS)


def is_comparable(*texts: str) -> bool:
    """Node 20 departs from the standard by dropping the last slash of "redis://host/.."."""
    whole = " ".join(texts)
    return not ("redis:" in whole and (".." in whole or "%2e" in whole))


async def test_absolute_urls(rng: Random) -> None:
    urls = ["".join(map(rng.choice, [SCHEMES, USERS, HOSTS, PORTS])) + tail(rng) for _ in range(1200)]
    urls = [url for url in urls if is_comparable(url)]
    urls += [f"https://{host}/" for host in HOSTS]
    urls += [
        "mailto:a@b.c?subject=é",
        "data:text/plain,a b",
        "blob:https://a.com/1",
        "a:/.//b",
        "file:c|/../x",
    ]
    await assert_like_node(f"(text) => ({PARTS})(new URL(text))", urls)


async def test_relative_urls(rng: Random) -> None:
    starts = ["", "", "x", "..", ".", "//h", "https:", "https:x", "file:", "D|"]
    pairs = [[rng.choice(starts) + tail(rng), rng.choice(BASES)] for _ in range(600)]
    pairs = [pair for pair in pairs if is_comparable(*pair)]
    pairs += [["#f", "mailto:a"], ["x", "mailto:a"], ["https://a.com", "nonsense"]]
    await assert_like_node("([text, base]) => URL.canParse(text, base) && new URL(text, base).href", pairs)


async def test_setters(rng: Random) -> None:
    values = {
        "protocol": ["http", "wss:", "HTTP://x", "redis", "1", ""],
        "username": ["", "a:b@é"],
        "password": ["", "p/w"],
        "host": ["a.com", "a.com:81", "a.com:443/x", "[::1]:9", "a b", "bücher.de"],
        "hostname": ["b.org", "b.org/x", "0x7f.1", "a b"],
        "port": ["", "443", "80", "81x", "x", "70000", 8],
        "pathname": ["/", "a/../b c", "/a?b#c", "\\x"],
        "search": ["", "?", "a=1 2#", "?é='"],
        "hash": ["", "#", "a b", "##"],
        "href": ["https://z.org/?k=v", "nonsense"],
    }
    starts = [*BASES[:1], "http://a.com:443", "redis://h:1/0?x=1", "mailto:a@b.c"]
    inputs = [
        [rng.choice(starts), [[name, rng.choice(values[name])] for name in rng.sample(sorted(values), 3)]]
        for _ in range(400)
    ]
    function = f"""([start, changes]) => {{
        const url = new URL(start);
        url.searchParams;
        for (const [name, value] of changes) url[name] = value;
        return ({PARTS})(url);
    }}"""
    await assert_like_node(function, inputs)


async def test_search_parameters(rng: Random) -> None:
    words = ["a", "b", "", "a b", "é+&=", "😀", "\ud800", "~!*()'-._", "%41", 1, None]
    counts = {"append": 2, "set": 2, "delete": 1, "get": 1, "getAll": 1, "has": 2, "sort": 0}
    inputs = [
        [
            rng.choice(QUERIES),
            [[name, rng.choices(words, k=counts[name])] for name in rng.choices([*counts], k=6)],
        ]
        for _ in range(200)
    ]
    function = """([query, steps]) => {
        const url = new URL("https://example.com/" + query), parameters = url.searchParams;
        const answers = steps.map(([name, values]) => parameters[name](...values));
        return [answers, parameters.size, [...parameters.keys()], `${parameters}`, url.href];
    }"""
    await assert_like_node(function, inputs)
    await assert_expressions_like_node("""
        `${new URLSearchParams({a: [1, 2], b: undefined})}`
        `${new URLSearchParams(new Map([["a", 1]]))}`
        Object.fromEntries(new URLSearchParams(new URLSearchParams("?a=1&b=%E2%82")))
        new URLSearchParams([["a"]])
        new URLSearchParams().append("a")
        JSON.stringify({url: new URL("https://example.com")})
        encodeURIComponent(new URL("/a", new URL("https://example.com")))
        `${new URLSearchParams({all: String.fromCharCode(...Array(130).keys())})}`
    """)

import uuid
from random import Random

from tests.globals.reference import assert_expressions_like_node, assert_like_node, evaluate

BYTES = [0, 0x41, 0x7F, 0x80, 0x90, 0xA0, 0xBF, 0xC0, 0xC3, 0xD8, 0xDC, 0xE0, 0xE2, 0xED, 0xF0, 0xF4, 0xFF]
CHARACTERS = ["a", "%", "\0", "é", "€", "😀", "\ud83d", "\ufeff", "+", "ÿ"]


async def test_decoding_in_chunks(rng: Random) -> None:
    def case() -> list[object]:
        encoding = rng.choice(["utf-8", "utf-8", "utf-16le"])
        data = list("".join(rng.choices(CHARACTERS, k=4)).encode(encoding, "surrogatepass"))
        data += rng.choices(BYTES, k=rng.choice([0, 0, 2, 6]))
        options = {"fatal": rng.random() < 0.3, "ignoreBOM": rng.random() < 0.3}
        return [encoding, options, data, rng.randrange(len(data))]

    function = """([encoding, options, data, cut]) => {
        const decoder = new TextDecoder(encoding, options), bytes = new Uint8Array(data);
        return decoder.decode(bytes.subarray(0, cut), {stream: true}) + decoder.decode(bytes.subarray(cut));
    }"""
    await assert_like_node(function, [case() for _ in range(600)])


async def test_encoding(rng: Random) -> None:
    function = """([text, room]) => {
        const target = new Uint8Array(room), encoder = new TextEncoder();
        const names = ["utf8", "base64", "base64url", "hex", "latin1", "ascii", "utf16le"];
        return [[...encoder.encode(text)], encoder.encodeInto(text, target), [...target],
            names.map((name) => Buffer.from(text).toString(name)),
            names.map((name) => Buffer.from(Buffer.from(text).toString(name), name))];
    }"""
    inputs = [["".join(rng.choices(CHARACTERS, k=rng.randrange(6))), rng.randrange(12)] for _ in range(150)]
    await assert_like_node(function, inputs)


async def test_base64(rng: Random) -> None:
    texts = ["".join(rng.choices("YQab+/= \n-é€", k=rng.randrange(7))) for _ in range(300)]
    await assert_like_node("btoa", texts)
    await assert_like_node("atob", ["YQ", "YQ==", " Y Q==\n", "YQ=", "Y", "a-_b", "", "/+8=", "é"])


async def test_everyday_uses() -> None:
    await assert_expressions_like_node("""
        new TextDecoder("latin1").decode(new Uint8Array([65, 233, 255]))
        new TextDecoder().decode(new TextEncoder().encode("é").buffer)
        new TextDecoder().decode()
        new TextDecoder().decode([65])
        new TextDecoder("nonsense")
        Buffer.concat([Buffer.from("a"), Buffer.from([98, 99]), Buffer.alloc(3, "xy")]).toString()
        [Buffer.byteLength("é😀"), Buffer.isBuffer(Buffer.from("ab").slice(1)), `${Buffer.from("é")}`]
        [Buffer.from("a,b,c").indexOf(","), Buffer.from("a,b,c").lastIndexOf(",")]
        Buffer.from("a").includes("b")
        Buffer.from("eyJh\\nIjoxfQ", "base64").toString()
        Buffer.from("abc").toString("utf8", 1, 2)
        Buffer.from(5)
        crypto.getRandomValues(new Float64Array(1))
        crypto.getRandomValues(new Uint8Array(65537))
    """)


async def test_random_values() -> None:
    identifiers = await evaluate("Array.from({length: 50}, () => crypto.randomUUID())")
    assert len(set(identifiers)) == 50
    assert all(uuid.UUID(text).version == 4 and str(uuid.UUID(text)) == text for text in identifiers)
    filled = await evaluate("const a = new Uint8Array(33); crypto.getRandomValues(a.subarray(1, 32)); [...a]")
    assert filled[0] == filled[-1] == 0
    assert len(set(filled)) > 10

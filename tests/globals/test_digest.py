import json
from random import Random

from tests.globals.reference import evaluate, evaluate_in_node


async def test_digests_and_their_errors_are_nodes(rng: Random) -> None:
    lengths = [0, 1, 55, 56, 63, 64, 111, 112, 127, 128, 600, 601, 20000]
    code = f"""Promise.all([
        ...{json.dumps([list(rng.randbytes(length)) for length in lengths])}.flatMap((bytes) =>
            ["SHA-1", "sha-256", {{name: "SHA-384"}}, "SHA-512"].map((name) => [name, Buffer.from(bytes)])),
        ["SHA-256", new ArrayBuffer(3)], ["SHA-256", Buffer.from("abcd").subarray(1, 3)],
        ["SHA-1", new DataView(new Uint16Array([1, 2]).buffer, 1)],
        ["MD5", new ArrayBuffer(0)], ["SHA256", new ArrayBuffer(0)],
        ["SHA-1", "text"], [{{}}, new ArrayBuffer(0)],
    ].map(([name, data]) => globalThis.crypto.subtle.digest(name, data).then(
        (digest) => digest instanceof ArrayBuffer && Buffer.from(digest).toString("hex"),
        (error) => error.name)))"""
    printed = evaluate_in_node(f"{code}.then((all) => console.log(JSON.stringify(all))), ''")
    assert await evaluate(code) == json.loads(printed)

"""Random scripts whose results do not depend on the order in which their calls finish."""

from forkpoint import Limits

LIMITS = Limits(compute_seconds=0.2, memory_bytes=32 * 2**20, concurrency=4)
SETUP = "let sum = 0; const seen = []; const add = n => (sum = (sum * 31 + n) % 1000003); 0"
SUMMARY = "[sum, seen.length]"


def script(random, tag, *, gate=None):
    """Uses the tools `work(label, n)` and `gated(label)`. Every call of it has a label of its own."""
    lines = [_statement(random, f"{tag}.{index}") for index in range(random.randint(1, 5))]
    if gate if gate is not None else random.random() < 0.3:
        line = f'add((await tools.gated({{label: "{tag}.gate"}}).catch(e => e.name)).length);'
        lines.insert(random.randint(0, len(lines)), line)
    # A few scripts fail: by an exception, which keeps their state, or by a limit, which does not.
    ending = random.choices(
        [SUMMARY, "throw new Error(`at ${sum}`)", "(function f() { f() })()", "for (;;) {}"],
        weights=[16, 2, 2, 1],
    )
    return "\n".join([*lines, *ending])


def _statement(random, tag):
    count = random.randint(1, 9)
    work = f'tools.work({{label: "{tag}." + i, n: i + sum % 7}})'
    many = f"Array.from({{length: {count}}}, (_, i) => {work})"
    return random.choice(
        [
            f"for (let i = 0; i < {count}; i++) add(await {work});",
            f"(await Promise.all({many})).forEach(add);",
            f"add((await Promise.allSettled([...{many}, tools.missing()])).length);",
            # Whichever call wins, and whatever is drawn, a replay must see the same: the tool got a copy.
            f"{{ const all = {many}; const drawn = await Promise.race(all) + Math.random() + Date.now();"
            " await Promise.all(all);"
            f' seen.push([drawn, await tools.work({{label: "{tag}.r", n: drawn}})]) }}',
            "if (seen.some(([drawn, doubled]) => drawn * 2 !== doubled)) throw new Error('replay differs');",
            f"await new Promise(done => setTimeout(done, {random.randint(0, 3)})); add(1);",
            f"globalThis.bulk = Array.from({{length: {count * 2000}}}, (_, i) => [i, sum]);"
            " add(bulk.length);",
            "add(globalThis.bulk?.at(-1)[1] ?? 5); console.log(sum);",
        ]
    )

"""The random scripts of `workload.py`, in Python."""

SETUP = """
import random, sqlite3, time
total, seen, bulk, database = 0, [], [[5, 5]], sqlite3.connect(":memory:")
database.execute("create table totals(n)")
def add(n):
    global total
    total = (total * 31 + int(n)) % 1000003
def work_now(label, n):
    return asyncio.run(tools.work(label, n))
0"""
SUMMARY = "[total, len(seen)]"


def script(random, tag, *, gate=None):
    """Uses the tools `work(label, n)` and `gated(label)`. Every call of it has a label of its own."""
    lines = [_statement(random, f"{tag}.{index}") for index in range(random.randint(1, 5))]
    if gate if gate is not None else random.random() < 0.3:
        line = f'add(await asyncio.gather(tools.gated("{tag}.gate"), return_exceptions=True) == ["sent"])'
        lines.insert(random.randint(0, len(lines)), line)
    # A few scripts fail: by an exception, which keeps their state, or by a limit, which does not.
    ending = random.choices(
        [SUMMARY, "raise ValueError(total)", "def f(): f()\nf()", "while True: pass", "bytes(2**30)"],
        weights=[16, 2, 2, 1, 1],
    )
    return "\n".join([*lines, *ending])


def _statement(random, tag):
    count = random.randint(1, 9)
    arguments = f'f"{tag}.{{i}}", i + total % 7'
    many = f"[tools.work({arguments}) for i in range({count})]"
    return random.choice(
        [
            f"for i in range({count}): add(await tools.work({arguments}))",
            f"add(sum(work_now({arguments}) for i in range({count})))",
            f"for n in await asyncio.gather(*{many}): add(n)",
            f"add(len(await asyncio.gather(*{many}, tools.missing(), return_exceptions=True)))",
            # Whichever call wins, and whatever is drawn, a replay must see the same: the tool got a copy.
            f"drawn = [await each for each in asyncio.as_completed({many})][0]\n"
            "drawn += random.random() + time.time()\n"
            f'seen.append((drawn, await tools.work("{tag}.r", drawn)))',
            "assert all(drawn * 2 == doubled for drawn, doubled in seen), 'replay differs'",
            f"await asyncio.sleep({random.randint(0, 3) / 1000}); time.sleep(0.001); add(1)",
            f"bulk = [[i, total] for i in range({count * 2000})]; add(len(bulk))",
            "add(bulk[-1][1]); print(total)",
            'database.execute("insert into totals values (?)", [total])\n'
            'add(*database.execute("select sum(n) from totals").fetchone())',
        ]
    )

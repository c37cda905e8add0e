"""The tools of the everyday scripts. Only the standard library is used, so that any CPython can run them."""

import asyncio
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

_NAMES = ["Ada", "Björn", "Chidi", "Dana", "Émile"]
_REGIONS = ["north", "south", "east"]
_STATUSES = ["open", "paid", "late", "paid"]


async def orders(status: str | None = None) -> list[dict[str, Any]]:
    rows = [
        {
            "id": n,
            "customer": _NAMES[n * 3 % 5],
            "region": _REGIONS[n % 3],
            "status": _STATUSES[n % 4],
            "total": round(n * 37.37 % 200 + 0.99, 2),
            "placed": f"2024-{n % 6 + 1:02}-{n * 5 % 28 + 1:02}",
            "items": [{"sku": f"SKU-{(n + k * k) % 7}", "qty": k} for k in range(1, n % 3 + 2)],
            "note": None if n % 5 else f'Say "hi", then\nship order {n}',
        }
        for n in range(1, 25)
    ]
    return [row for row in rows if status in (None, row["status"])]


async def customer(name: str) -> dict[str, Any]:
    if name not in _NAMES:
        raise ValueError(f"no customer named {name}")
    n = _NAMES.index(name)
    return {"name": name, "tier": "gold" if n % 2 else "basic", "address": {"city": f"Town {n}", "zip": None}}


async def prices() -> dict[str, Decimal]:
    return {f"SKU-{n}": Decimal(1999 + 333 * n) / 100 for n in range(7)}


async def convert(amount: Decimal, currency: str = "EUR") -> Decimal:
    return amount * {"EUR": Decimal("0.9231"), "JPY": Decimal("151.37")}[currency]


async def due(order: int) -> date:
    return date(2024, 2, 20) + timedelta(days=3 * order)


async def meetings() -> list[datetime]:
    return [datetime(2024, 3, 8, 14, 30, tzinfo=UTC) + timedelta(days=n * n) for n in range(6)]


async def page(cursor: int = 0) -> dict[str, Any]:
    return {"items": list(range(cursor, min(cursor + 4, 10))), "next": cursor + 4 if cursor < 6 else None}


async def flaky(attempt: int) -> str:
    if attempt < 2:
        raise ValueError("try again")
    return "ok"


async def slow(seconds: float) -> float:
    await asyncio.sleep(seconds)
    return seconds


async def download(name: str) -> bytes:
    return (await read(name)).encode("utf-8-sig")


async def read(name: str) -> str:
    return {
        "people.csv": 'name,age,city,pay\r\nAda,36,"Paris, FR","1,200.50"\r\nBjörn,,Malmö,980\r\n'
        '"O""Neil",51,"Cork\nIE",\r\n',
        "app.log": "2024-03-05 10:00:01,120 INFO GET /api/users/17 200 12ms ip=10.0.0.7\n"
        "2024-03-05 10:00:09,004 ERROR POST /api/orders 500 840ms ip=192.168.1.20\n"
        "  Traceback: timeout\n"
        "2024-03-05 10:01:30,555 WARN GET /api/users/9 404 7ms ip=10.0.0.7\n",
        "page.html": '<h1>Tea &amp; cake</h1><a href="/a?x=1">First</a><br><a href="https://b.test/">Next</a>',
    }[name]


TOOLS = [orders, customer, prices, convert, due, meetings, page, flaky, slow, download, read]

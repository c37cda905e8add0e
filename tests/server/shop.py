"""The tools of a made-up shop, for the inspector's pictures."""

import asyncio
from decimal import Decimal

from forkpoint import tool

NAMES = ["Harbour Cafe", "Northside Bikes", "Elm Street Books", "Studio Nine", "Lakeview Dental"]
REASONS = ["arrived 9 days late", "parcel was lost", "arrived damaged"]


@tool(read_only=True)
async def late_orders(limit: int) -> list[dict]:
    await asyncio.sleep(0.05)
    return [
        {
            "id": 1041 + 3 * n,
            "customer": None if n == 11 and limit == 20 else {"name": NAMES[n % 5]},
            "total": f"{12 + n * 37 % 140}.{n * 45 % 100:02}",
            "problem": REASONS[n * n % 7 % 3],
        }
        for n in range(limit)
    ]


def _take_back(args: dict, result: str) -> None:
    pass


@tool(approval=True, revert=_take_back)
def refund(order_id: int, customer: str, amount: Decimal, reason: str) -> str:
    return f"receipt {order_id}"


@tool(revert=_take_back)
async def send_mail(order_id: int, text: str) -> str:
    await asyncio.sleep(0.01 * (order_id % 4))
    return "sent"


@tool(approval=True)
def pay_invoice(memo: str, payee: dict, amount: Decimal) -> str:
    return "paid"

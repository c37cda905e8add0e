"""Apologise for 50 late orders and refund them: a failed script is repaired, and a plan is approved.

The shop is made up, and the scripts are written out here, as a model might have written them.
"""

import asyncio
from collections import Counter

from forkpoint import Interpreter, tool

APOLOGIES = """
for (const order of await tools.lateOrders())
  await tools.sendMail({order: order.id, text: `Sorry, ${order.customer.name}.`})"""
CORRECTED = APOLOGIES.replace("customer.name", "customer?.name ?? 'friend'")
REFUNDS = """
for (const order of await tools.lateOrders())
  await tools.refund({order: order.id, amount: order.amount})"""

# Counted by the tools themselves, so that the figures do not rest on forkpoint's word.
mails: Counter[int] = Counter()
refunds: list[int] = []


@tool(read_only=True)
def late_orders() -> list[dict]:
    """Order 41 has no customer."""
    return [
        {"id": id, "amount": 50, "customer": None if id == 41 else {"name": f"customer {id}"}}
        for id in range(1, 51)
    ]


def send_mail(order: int, text: str) -> None:
    mails[order] += 1


@tool(approval=True)
def refund(order: int, amount: int) -> None:
    refunds.append(amount)


async def main() -> None:
    print("Apologising for 50 late orders, and refunding them\n")
    async with Interpreter(tools=[late_orders, send_mail, refund]) as js:
        failed = await js.run(APOLOGIES)
        print(f"1. The script failed with a {failed.error.type}. Its reply says: {failed.notes[0]}")
        await js.repair(CORRECTED)
        twice = sum(count > 1 for count in mails.values())
        print(f"2. The corrected script ran as a repair. Mails in all: {mails.total()}. Sent twice: {twice}.")

        await js.run(REFUNDS)
        plan = await js.preview()
        total = sum(call.args["amount"] for call in plan.calls)
        print(f"3. Paused at the first refund. Its plan has {len(plan.calls)} refunds, of {total:,} in all.")
        first = plan.calls[0]
        plan = await js.preview(edit={first.id: {**first.args, "amount": 5}})
        result = await js.resume(approve=plan, by="finance")
        print(f"4. One decision approved it, with an edit. Refunds: {len(refunds)}, of {sum(refunds):,}.")
        print(f"   The reply says: {result.notes[0]}\n")


if __name__ == "__main__":
    asyncio.run(main())

"""Takes pictures of the inspector, on a real server with a made-up shop.

`python -m tests.server.pictures` rewrites docs/inspector.png. Given a folder, it instead fills that with
every view, at two widths and in both colour schemes, or with the views that are named after the folder.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.branching.endpoint import serving
from tests.server.browser import DESKTOP, PHONE, call, chromium, press, rows, visit
from tests.server.process import Server, environment, run_path

SHOP = Path(__file__).with_name("shop.py")
README_PICTURE = Path(__file__).parents[2] / "docs" / "inspector.png"
TOKEN = "a-token-for-finance"

REFUND = """tools.refund({
    order_id: order.id, customer: order.customer.name, amount: order.total, reason: order.problem,
  })"""
REFUNDS = (
    f"for (const order of await tools.lateOrders({{limit: %d}})) {{\n  await {REFUND}.catch(() => {{}});\n}}"
)
AT_ONCE = f"""const orders = await tools.lateOrders({{limit: 40}});
await Promise.allSettled(orders.map((order) =>
  {REFUND}));"""
APOLOGIES = """# Tell everyone whose order is late.
for order in await tools.late_orders(limit=20):
    name = order["customer"]["name"]
    await tools.send_mail(order_id=order["id"], text=f"Sorry, {name}.")"""
OFFERS = """const offer = await branch(["voucher", "refund", "gift", "apology", "upgrade"]);
const percent = await branch([5, 10, 15, 20, 25]);
if (offer === "gift" && percent > 15) throw new RangeError("No gift is worth that much");
await tools.sendMail({order_id: 1041, text: `We offer you: ${offer}, ${percent}%`});
({offer, cost: percent * 2.5})"""
MEMO = "Quarterly settlement for warehousing, returns handling and carrier surcharges. " * 12


def start(server, name, code, **body):
    server.post("/v1/runs", {"name": name, **body}).raise_for_status()
    server.post(f"{run_path(name)}/scripts", {"code": code}).raise_for_status()
    return run_path(name)


def amended_plan(server, name, size):
    run = start(server, name, REFUNDS % size, labels={"tenant": "acme"})
    plan = server.post(f"{run}/preview").json()
    edited, dropped = plan["calls"][2], plan["calls"][4]
    changes = {"reject": [dropped["id"]], "edit": {edited["id"]: edited["args"] | {"amount": "40.00"}}}
    return server.post(f"{run}/preview", {"plan": plan["id"], **changes}).json()["id"]


def scripted_model(messages):
    if any(each["role"] == "tool" for each in messages):
        return {"content": "(Scripted model.) That is done."}
    hint = "".join(each["content"] for each in messages[2:] if each["role"] == "user")
    code = "(await tools.lateOrders({limit: 3})).length" if hint else REFUNDS % 3
    request = {"name": "eval", "arguments": json.dumps({"code": code})}
    text = "(Scripted model.) I will list the late orders, and refund each."
    return {"content": text, "tool_calls": [{"id": "1", "type": "function", "function": request}]}


def run_agent(server):
    with serving() as endpoint:
        endpoint.respond = scripted_model
        command = [sys.executable, "-m", "forkpoint", "agent", "Refund this week's late orders."]
        command += [*endpoint.options, "--tools", str(SHOP), "--store", "runs.db", "--name", "support-agent"]
        command += [
            "--after-step",
            "0",
            "--fork",
            "count=Only count them",
            "--fork",
            "check=Check them first",
        ]
        variables = environment(no_proxy="127.0.0.1")
        subprocess.run(
            command, cwd=server.folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True
        )


def views(server):
    """By name: where each is, what shows that it has loaded, and what to do there first."""
    invoice = {"memo": MEMO, "payee": {"name": "Depot North", "account": "0042-7731"}, "amount": "18400.00"}
    start(
        server, "invoice-2291", f"await tools.payInvoice({json.dumps(invoice)})", labels={"tenant": "globex"}
    )
    run_agent(server)
    batch = start(server, "refund-batch", AT_ONCE, labels={"tenant": "acme"})
    edit = {"order_id": 1044, "customer": "Northside Bikes", "amount": "20.00", "reason": "parcel was lost"}
    decisions = {"approve": ["2"], "edit": {"3": edit}, "reject": {"4": "already refunded"}, "by": "finance"}
    server.post(f"{batch}/resume", decisions | {"results": {"5": "paid in cash"}})
    start(server, "apologies", APOLOGIES, language="python")
    offers = server.post(f"{start(server, 'offers', OFFERS)}/branches", {"effects": "stage"}).json()[
        "branches"
    ]
    server.post(f"{run_path(offers[1]['name'])}/commit")
    plan = amended_plan(server, "late-orders", 500)

    def fork_before(page):
        rows(page, "Calls").nth(3).click()
        press(page, "Fork before it…")

    def select(page):
        call(page, 6).wait_for()
        page.get_by_label("Select all").check()
        press(page, "Approve the selected calls")

    return {
        "inbox": ({}, "article.call", None),
        "runs": ({"view": "runs"}, ".runs li", None),
        "waiting": ({"run": "refund-batch"}, "article.call", None),
        "selection": ({"run": "refund-batch"}, ".listed", select),
        "plan": ({"run": "late-orders", "view": "plan", "plan": plan}, ".grid", None),
        "failed": ({"run": "apologies"}, "mark.line", None),
        "repair": ({"run": "apologies"}, ".repair", lambda page: press(page, "Repair…")),
        "call": ({"run": "refund-batch"}, ".drawer .fields", lambda page: rows(page, "Calls").nth(2).click()),
        "fork": ({"run": "apologies"}, ".consequences", fork_before),
        "branches": ({"run": "offers", "view": "branches"}, ".tree", None),
        "compare": ({"run": offers[11]["name"], "view": "compare"}, ".compare", None),
        "record": ({"run": "refund-batch", "view": "record"}, ".entries", None),
        "history": ({"run": "refund-batch", "view": "history"}, ".history .row", None),
        "agent": ({"run": "support-agent"}, ".conversation li", None),
        "agent-branches": ({"run": "support-agent", "view": "branches"}, ".tree", None),
    }


def main(folder=None, *wanted):
    with (
        tempfile.TemporaryDirectory() as home,
        Server(Path(home), tools=SHOP, named=f"finance:decide:{TOKEN}") as server,
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1200, "height": 720}, locale="en-GB")
        page.on("pageerror", lambda error: print(error.stack, file=sys.stderr))
        if folder is None:
            visit(
                page, server, "late-orders", TOKEN, view="plan", plan=amended_plan(server, "late-orders", 50)
            )
            page.wait_for_selector(".grid")
            page.screenshot(path=README_PICTURE)
            return
        for name, (place, ready, prepare) in views(server).items():
            if wanted and name not in wanted:
                continue
            page.goto("about:blank")
            visit(page, server, **place)
            if prepare:
                prepare(page)
            page.wait_for_selector(ready)
            page.mouse.move(0, 0)
            for width, size in [("desktop", DESKTOP), ("phone", PHONE)]:
                page.set_viewport_size(size)
                for scheme in ("light", "dark"):
                    page.emulate_media(color_scheme=scheme)
                    page.screenshot(path=Path(folder, f"{name}-{width}-{scheme}.png"))
            page.set_viewport_size(DESKTOP)


if __name__ == "__main__":
    main(*sys.argv[1:])

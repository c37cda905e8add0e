"""Agent runs in the inspector, in real Chromium. The model is scripted."""

# ruff: noqa: F811 (fixtures)

import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.branching.endpoint import serving
from tests.cli.conftest import cli  # noqa: F401
from tests.server.browser import browser, dialog, notices, open_tab, page, press, tabs, visit  # noqa: F401
from tests.server.process import DECIDER, NAMED_TOKENS, TOOLS, Server, error_of, until

TASK = "for (const order of [1, 2, 3]) await tools.refund({order}).catch(() => {}); 'settled'"


def test_an_agent_is_read_decided_on_and_adopted(page, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as model, Server(tmp_path, named=NAMED_TOKENS) as server:

        def agent(name, *arguments):
            options = [*model.options, "--tools", str(TOOLS), "--store", "runs.db", "--name", name]
            with ThreadPoolExecutor(1) as thread:  # Playwright has this thread's event loop
                return thread.submit(cli, "agent", *options, *arguments).result()

        agent("clerk", TASK, "--plans")
        visit(page, server, token=DECIDER)
        expect(page.locator("article.call")).to_contain_text("3 × refund")
        page.get_by_role("link", name="Review the plan").click()
        press(page, "Leave out line 2")
        expect(notices(page)).to_contain_text(re.compile("Stored.*The agent goes on when"))
        conversation = page.get_by_role("region", name="Conversation")
        expect(conversation.get_by_role("listitem")).to_contain_text([TASK, "Wrote script 1"])
        expect(page.locator(".notice")).to_contain_text("--name 'clerk'")

        agent("clerk")
        open_tab(page, "Plan")
        press(page, "Approve 2 calls")
        expect(page.locator(".top")).to_contain_text("interrupted")
        assert not server.calls("refund")
        assert agent("clerk").out == "settled\n"
        assert [each["order"] for each in server.calls("refund")] == [1, 3]
        expect(conversation.get_by_role("listitem").last).to_have_text("Modelsettled")
        open_tab(page, "Record")
        expect(page.locator(".entries")).to_contain_text("Approved by Accounts payable")

        agent("writer", "'HINT!'", "--after-step", "0", "--fork", "a=hint:brief", "--fork", "b=hint:long")
        visit(page, server, "writer", view="branches")
        expect(page.locator(".tree .cause")).to_have_text(
            ["the original", "hint hint:brief", "hint hint:long"]
        )
        assert error_of(server.post("/v1/runs/writer/adopt")) == (409, "conflict")
        press(page.get_by_role("listitem", name="writer.b"), "Adopt…")
        press(dialog(page), "Adopt")
        expect(page.locator(".tree .came code")).to_have_text(
            [re.compile(each) for each in ("long", "brief", "long")]
        )
        expect(page.get_by_role("listitem", name="writer.b")).to_contain_text("adopted")
        assert agent("writer").out == "long! (long)\n"

        forks = ["--after-step", "0", "--fork", "a=hint:1", "--fork", "b=hint:2"]
        seat = "const seat = Number('HINT'); if (seat) await tools.book({seat: %d + seat}); 'booked'"
        agent("planner", seat % 10, *forks, "--effects", "stage")
        visit(page, server, "planner", view="branches")
        page.get_by_role("listitem", name="planner.b").get_by_role("link", name="Review and commit").click()
        press(page, "Commit 1 call")
        until(lambda: server.calls("book", seat=12))
        agent("booker", seat % 20, *forks)
        visit(page, server, "booker", view="branches")
        press(page.get_by_role("listitem", name="booker.a"), "Revert…")
        press(dialog(page), "Revert")
        expect(page.get_by_role("listitem", name="booker.a")).to_contain_text(
            "booked (1)No effects of its own"
        )
        assert [each["seat"] for each in server.calls("unbook")] == [21]
        assert sorted(each["seat"] for each in server.calls("book")) == [12, 21, 22]

        server.http.delete("/v1/runs/writer").raise_for_status()
        visit(page, server, "writer.a", view="compare")
        expect(page.locator("thead a")).to_have_text(["writer.a", "writer.b"])

"""The inspector, in real Chromium."""

import json
import re
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.process import TOKEN, Server, missing, run_path, until

OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        missing("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", *OFFLINE])


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, the page's policy is broken, or it loads anything from elsewhere."""
    problems = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("console", lambda line: line.text.startswith("Failed to load") or problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or problems.append(sent.url))
        page.on("request", lambda sent: TOKEN in sent.url and problems.append(sent.url))
        yield page
    assert not problems


def visit(page, server, run):
    page.goto(f"{server.url}/#{urlencode({'token': TOKEN, 'run': server.get(run)['name']})}")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def shown(page, label):
    return page.get_by_role("group", name=label, exact=True)


def rows(page, label):
    return page.get_by_role("listbox", name=label, exact=True).get_by_role("option")


def tab_to(page, target, key="Tab"):
    expect(target).to_be_visible()
    for _ in range(40):
        page.keyboard.press(key)
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {target}")


def test_approve_fork_and_compare(page, server):
    run = server.new_run("await tools.echo({value: 901}); await tools.refund({order: 901})", name="shop")
    visit(page, server, run)
    expect(shown(page, "Arguments")).to_have_text('{"order": 901}')
    assert TOKEN not in page.url

    press(page, "Fork…")
    page.get_by_label("Name of the branch").fill("shop")
    press(page, "Fork")
    expect(page.get_by_role("dialog")).to_contain_text("already exists")
    page.get_by_label("Name of the branch").fill("shop.no")
    press(page, "Fork")
    expect(page.get_by_role("heading", level=1)).to_have_text("shop.no")
    press(page, "Reject…")
    page.get_by_label("Reason").fill("too much")
    press(page, "Reject")
    expect(shown(page, "Error")).to_contain_text("rejected: too much")
    expect(rows(page, "Calls").last).to_contain_text("RejectedError: The call")
    assert not server.calls("refund", order=901)

    page.get_by_role("link", name="shop", exact=True).click()
    press(page, "Approve")
    expect(shown(page, "Result")).to_have_text("refunded 901")
    assert len(server.calls("refund", order=901)) == len(server.calls("echo", value="901")) == 1

    page.get_by_role("link", name="Branches").click()
    for name in ("shop", "shop.no"):
        page.get_by_label(f"Compare {name}", exact=True).check()
    press(page, "Compare 2")
    expect(page.locator("tr.differs td")).to_have_text([re.compile("refunded 901"), re.compile("too much")])
    expect(rows(page, "Calls of shop")).to_have_count(1)

    press(page, "Delete…")
    press(page, "Delete")
    until(lambda: server.http.get(run).status_code == 404)


def test_everything_works_by_keyboard(page, server):
    run = server.new_run("await tools.count({n: 1}); await tools.refund({order: 902})", name="keyboard")
    keys = page.keyboard
    page.goto(server.url)
    for token in ("wrong", TOKEN):
        expect(page.get_by_label("Token")).to_be_focused()
        keys.type(f"{token}\n")
        if token == "wrong":
            expect(page.get_by_text("did not accept")).to_be_visible()
    expect(page.get_by_role("status")).to_have_text("Live")
    keys.type("/keyboard")
    tab_to(page, page.get_by_role("listbox", name="Runs"))
    keys.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("keyboard")

    tab_to(page, page.get_by_role("button", name="Approve"))
    keys.press("Enter")
    expect(shown(page, "Result")).to_have_text("refunded 902")

    calls = page.get_by_role("listbox", name="Calls")
    tab_to(page, calls)
    keys.press("End")
    keys.press("Enter")
    expect(page.get_by_role("complementary")).to_contain_text('{"order": 902}')
    keys.press("Escape")
    expect(calls).to_be_focused()

    tab_to(page, page.get_by_role("link", name="History"), "Shift+Tab")
    keys.press("Enter")
    expect(rows(page, "History").last).to_contain_text("refunded")
    tab_to(page, page.get_by_role("listbox", name="History"))
    for key in ["ArrowDown"] * 4 + ["Enter"]:
        keys.press(key)
    keys.type("by-keys\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("by-keys")
    assert server.get("/v1/runs/by-keys")["forked_at"] == 4
    expect(page.get_by_role("main")).to_be_focused()
    tab_to(page, page.get_by_role("button", name="Resume"))
    keys.press("Space")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    assert server.get(run)["status"] == "done"


def test_markup_from_scripts_and_tools_is_shown_as_text(page, server):
    markup = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>&amp;"
    code = f"""const text = {json.dumps(markup)}; // \u202e \U000e0041\u2060 👩‍🔬 ❤️
        console.log(text); await tools.echo({{value: text}});
        await tools.fail({{message: text}}).catch(() => {{}});
        await tools.refund({{order: 903, note: text + "\\u202e\\u200b\\u{{e0101}}\\u3164"}});
        throw new Error(text)"""
    run = server.new_run(name=markup)
    server.post(f"{run}/scripts", {"code": code, "id": markup})
    server.post(f"{run}/fork")
    visit(page, server, run)

    def is_text(locator):
        expect(locator).to_contain_text(markup)
        assert page.locator("body script, img:not([src='static/icon.svg'])").count() == 0
        assert not re.search("[\u202e\u2060\u3164\U000e0041\U000e0101]", page.locator("body").text_content())

    expect(shown(page, "Arguments")).to_contain_text(f"{markup}\\u202e\\u200b\\udb40\\udd01\\u3164")
    expect(shown(page, "Code")).to_contain_text("\\udb40\\udc41\\u2060 👩‍🔬 ❤️")
    for place in (page.get_by_role("heading", level=1), shown(page, "Code"), shown(page, "Output")):
        is_text(place)
    for row in rows(page, "Calls").all():
        row.click()
        is_text(page.get_by_role("complementary"))
    press(page, "Approve")
    is_text(shown(page, "Error"))
    for view, place in [("History", ".history"), ("Branches", ".tree"), ("Compare", "tr[data-part=result]")]:
        page.get_by_role("link", name=view, exact=True).click()
        is_text(page.locator(place))


def test_edit_answer_choose_and_run_branches(page, server):
    code = "[await tools.refund({order: 1}), await tools.refund({order: 2}), await branch(['a', {b: 1}])]"
    run = server.new_run(code)
    visit(page, server, run)
    press(page, "Edit…")
    for text, problem in [("{", "not JSON"), ('{"order": "x"}', "Bad arguments")]:
        page.get_by_label("Arguments, as JSON").fill(text)
        press(page, "Approve with these")
        expect(page.get_by_role("dialog")).to_contain_text(problem)
    page.get_by_label("Arguments, as JSON").fill('{"order": 9007199254740993}')
    press(page, "Approve with these")
    press(page.get_by_role("article", name="Call 2"), "Answer…")
    page.get_by_label("Result, as JSON").fill("7")
    press(page, "Answer")

    press(page, "Run all branches")
    expect(page.locator(".tree .badge")).to_have_text(["paused", "done", "done"])
    page.get_by_role("link", name="Scripts").click()
    press(page, "Choose one…")
    page.get_by_label("Value").select_option(label='{"b":1}')
    press(page, "Carry on")
    expect(shown(page, "Result")).to_have_text('["refunded 9007199254740993", 7, {b: 1}]')


def test_the_list_of_runs_scrolls_to_the_one_on_show(page, server):
    oldest, *_ = [server.new_run() for _ in range(40)]
    visit(page, server, oldest)
    expect(rows(page, "Runs").filter(has_text=server.get(oldest)["name"])).to_be_in_viewport()


def test_a_difference_beyond_the_preview_is_marked(page, server):
    run = server.new_run("const end = await branch([1, 2]); await tools.echo({value: 'x'.repeat(500) + end})")
    [first, _] = server.post(f"{run}/branches").json()["branches"]
    visit(page, server, run)
    page.get_by_role("link", name="Compare").click()
    expect(rows(page, f"Calls of {first['name']}").locator(".differs")).to_have_count(2)


def test_10000_calls_are_followed_live_and_only_those_in_view_are_drawn(page, server):
    run = server.new_run()
    visit(page, server, run)
    expect(page.get_by_text("no script yet")).to_be_visible()
    code = """for (let batch = 0; batch < 100; batch++)
        await Promise.all(Array.from({length: 100}, (_, n) => tools.count({n: batch * 100 + n})))"""
    server.post(f"{run}/scripts", {"code": code}, wait=0)
    expect(page.get_by_role("article", name="Script 1").locator("header")).to_contain_text("done10,000 calls")
    page.get_by_role("listbox", name="Calls").press("End")
    expect(rows(page, "Calls").last).to_contain_text('{"n": 9999}')
    assert page.locator("*").count() < 2000
    page.get_by_label("Filter calls").fill('"n": 4242}')
    expect(rows(page, "Calls")).to_have_count(1)
    page.get_by_role("link", name="History").click()
    expect(rows(page, "History").first).to_have_attribute("aria-setsize", str(server.get(run)["position"]))
    assert page.locator("*").count() < 2000


def test_the_page_follows_a_run_across_a_kill(page, tmp_path):
    with Server(tmp_path) as server:
        code = "await Promise.all([tools.gateOnce({name: 'a'}), tools.gate({name: 'b'})])"
        visit(page, server, server.new_run(code, name="run", wait=0))
        expect(rows(page, "Calls").first).to_contain_text("running")
        server.kill()
        expect(page.get_by_role("status")).to_have_text("Reconnecting…")
        server.start()
        expect(page.get_by_role("article", name="Call 1")).to_contain_text("may have taken effect")

        # The other call is still running, and the decision is stored at once.
        with page.expect_response(lambda reply: reply.status == 202):
            press(page, "Retry")
        server.open_gate("a")
        server.open_gate("b")
        expect(shown(page, "Result")).to_have_text('["a", "b"]')
        assert server.value(run_path("run")) == ["a", "b"]


def test_planned_calls_wait_for_nobody_and_a_decision_has_a_name(page, server):
    branch = run_path(server.post(f"{server.new_run('1')}/fork", {"effects": "stage"}).json()["name"])
    server.post(f"{branch}/scripts", {"code": "await tools.refund({order: 1410}); await branch([1, 2])"})
    visit(page, server, branch)
    expect(rows(page, "Calls").first).to_contain_text("only planned")
    expect(page.locator("article.decision")).to_have_text([re.compile("offers branches")])

    run = server.new_run("await tools.refund({order: 1411}); null.name")
    server.post(f"{run}/approve", {"calls": ["1"]})
    server.post(f"{run}/scripts", {"code": "await tools.refund({order: 1411})"})
    page.evaluate("hash => location.hash = hash", urlencode({"run": server.get(run)["name"]}))
    expect(page.locator("article.decision")).to_contain_text("It repeats call #1")
    page.get_by_label("Your name").fill("<b>finance")
    press(page, "Approve")
    expect(shown(page, "Result")).to_have_text("refunded 1411")
    rows(page, "Calls").first.click()
    expect(page.get_by_role("complementary", name="Call")).to_contain_text("Approved by <b>finance")

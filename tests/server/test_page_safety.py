"""The inspector, in real Chromium: nothing is decided by mistake, lost, or hidden from who decides."""

# ruff: noqa: F811 (fixtures)

import json
import re

import pytest
from playwright.sync_api import expect

from tests.server.browser import (  # noqa: F401
    PHONE,
    Delay,
    browser,
    call,
    dialog,
    fields,
    notices,
    open_tab,
    page,
    press,
    rows,
    shown,
    tabs,
    visit,
)
from tests.server.process import DECIDER, READER, TOKEN, Server, run_path, until


def refunds(first, count):
    orders = [*range(first, first + count)]
    return f"await Promise.allSettled({orders}.map(order => tools.refund({{order}})))"


def refunded(server, first, count=100):
    return sorted(each["order"] for each in server.calls("refund") if first <= each["order"] < first + count)


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_any_of_40_waiting_calls_can_be_decided_and_so_can_any_selection(page, server):
    run = server.new_run(refunds(19001, 40))
    visit(page, server, run)
    press(call(page, 40), "Approve")
    until(lambda: refunded(server, 19001) == [19040])
    for id in (7, 23, 39):
        page.get_by_label(f"Select call {id}", exact=True).check()
    press(page, "Approve the selected calls")
    expect(fields(dialog(page))).to_have_text(["order19007", "order19023", "order19039"])
    press(page, "Approve 3 calls")
    expect(call(page, 39)).to_contain_text("Approved")
    page.get_by_label("Select all").check()
    press(page, "Reject the selected calls")
    expect(dialog(page)).to_contain_text("Reject 36 calls")
    press(dialog(page), "Reject")
    expect(call(page, 1)).to_contain_text("Rejected")
    assert len(server.value(run)) == 40
    assert refunded(server, 19001) == [19007, 19023, 19039, 19040]


@pytest.mark.parametrize(("first", "size"), [(19101, None), (19201, PHONE)], ids=["desktop", "phone"])
def test_no_control_moves_as_calls_are_decided_here_and_elsewhere(page, server, first, size):
    run = server.new_run(f"{refunds(first, 3)}; await tools.refund({{order: {first + 3}}})")
    if size:
        page.set_viewport_size(size)
    visit(page, server, run)
    approve = [call(page, id).get_by_role("button", name="Approve") for id in (1, 2, 3)]
    places = [middle(each) for each in approve]
    page.mouse.dblclick(*places[0])
    expect(call(page, 1)).to_contain_text("Approved")
    page.mouse.click(*places[0])
    assert [middle(each) for each in approve[1:]] == places[1:]

    server.post(f"{run}/reject", {"calls": ["2"], "by": "another desk"})
    expect(call(page, 2)).to_contain_text("Rejected by another desk")
    assert middle(approve[2]) == places[2]
    page.mouse.click(*places[2])
    expect(call(page, 4)).to_be_visible()
    page.mouse.click(*places[2])
    assert refunded(server, first) == [first, first + 2]
    assert [each["id"] for each in server.get(run)["pending"]] == ["4"]


def test_a_button_that_comes_under_the_pointer_ignores_a_click_that_was_on_its_way(page, server):
    run = server.new_run(refunds(19301, 2))
    visit(page, server, run)
    place = middle(call(page, 1).get_by_role("button", name="Approve"))
    page.mouse.click(*place)
    clear = page.get_by_role("button", name="Clear decided")
    expect(clear).to_be_enabled()
    # The page's clock stands still, so the test does not depend on how soon the click follows.
    page.clock.install(time=0)
    page.clock.pause_at(10)
    clear.press("Enter")
    assert middle(call(page, 2).get_by_role("button", name="Approve")) == place
    page.mouse.click(*place)
    expect(call(page, 2)).to_have_attribute("data-open", "")
    page.clock.resume()
    press(call(page, 2), "Reject…")
    assert refunded(server, 19301) == [19301]


def test_two_tabs_race_and_the_slower_is_told_who_decided(tabs, server):
    run = server.new_run(f"{refunds(19401, 1)}; await tools.refund({{order: 19402}})")
    slow, quick = tabs(), tabs()
    network = Delay(slow, "/resume")
    visit(slow, server, run)
    visit(quick, server, run, DECIDER)
    press(call(slow, 1), "Approve")
    network.wait()
    expect(call(slow, 1)).to_contain_text("Sent")
    press(call(quick, 1), "Reject…")
    press(dialog(quick), "Reject")
    expect(call(quick, 2)).to_be_visible()
    network.release()
    expect(notices(slow)).to_contain_text("already been decided")
    expect(call(slow, 1)).to_contain_text("Rejected by Accounts payable")
    assert refunded(server, 19401) == []


@pytest.mark.parametrize("leave", ["Escape", "Back"])
def test_what_was_confirmed_is_shown_as_sent_when_its_dialog_is_left(page, server, leave):
    run = server.new_run("await tools.refund({order: 19501})")
    name = server.get(run)["name"]
    network = Delay(page, "/(resume|fork)")
    visit(page, server)
    for opener, confirm, what in [("Fork…", "Fork", "Fork"), ("Reject…", "Reject", "Reject refund #1 of")]:
        visit(page, server, run)
        press(page, opener)
        press(dialog(page), confirm)
        expect(dialog(page)).to_contain_text("Closing this does not stop it")
        page.keyboard.press("Escape") if leave == "Escape" else page.evaluate("history.back()")
        expect(dialog(page)).to_be_hidden()
        expect(notices(page)).to_contain_text(f"{what} {name}. Sent.")
    address = page.url
    network.release()
    expect(notices(page)).to_contain_text("Done.")
    expect(notices(page)).not_to_contain_text("Sent.")
    assert page.url == address
    assert server.get(run, wait=60)["status"] == "error"


def test_a_decision_beside_a_running_call_is_stored_at_once_and_outlives_a_reload(page, server):
    code = "await Promise.all([tools.gate({name: 'reload'}), tools.refund({order: 19601})])"
    run = server.new_run(code, wait=0)
    visit(page, server, run)
    page.get_by_label("Your name").fill("night shift")
    with page.expect_request(re.compile("/resume")):
        press(call(page, 2), "Approve")
    page.reload()
    expect(rows(page, "Calls").last).to_contain_text("refunded 19601")
    expect(rows(page, "Calls").first).to_contain_text("running")
    assert server.get(f"{run}/calls/2")["decided_by"] == "night shift"
    server.open_gate("reload")


def test_a_dialog_that_was_left_open_acts_on_nothing_later(page, server):
    run = server.new_run("await tools.refund({order: 19701})")
    visit(page, server, run)
    press(page, "Cancel script…")
    server.post(f"{run}/approve", {"calls": ["1"]})
    server.post(f"{run}/scripts", {"code": "await tools.refund({order: 19702})"})
    expect(page.locator("article.call")).to_have_count(2)
    press(dialog(page), "Cancel script")
    expect(dialog(page)).to_contain_text("The script that was shown has ended. Nothing was done.")
    assert server.get(run)["status"] == "paused"
    press(dialog(page), "Close")

    press(call(page, 2), "Edit…")
    name = server.get(run)["name"]
    server.http.delete(run)
    server.new_run("await tools.count({n: 1}); await tools.refund({order: 19703})", name=name)
    press(dialog(page), "Approve with these")
    expect(dialog(page)).to_contain_text("has been deleted")
    assert refunded(server, 19701) == [19701]


@pytest.mark.parametrize("size", [None, PHONE], ids=["desktop", "phone"])
def test_a_long_argument_does_not_hide_the_amount(page, server, size):
    run = server.new_run("await tools.pay({memo: 'x '.repeat(20000) + 'the end', amount: 99000})")
    if size:
        page.set_viewport_size(size)
    visit(page, server, run)
    expect(fields(call(page, 1)).first).to_have_text("amount99000")
    expect(fields(call(page, 1)).first).to_be_in_viewport(ratio=1)
    expect(call(page, 1).get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
    expect(shown(page, "memo")).to_contain_text("the end")
    press(page, "Preview the plan")
    expect(page.locator("td[data-name=amount]")).to_be_in_viewport(ratio=1)
    assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")


def test_on_a_phone_names_stay_whole_and_no_total_is_out_of_sight(page, server):
    value = "{beneficiary_account_holder: 'Depot North of the river', amount: n}"
    code = f"""await tools.refund({{order: 21301}});
        for (const n of [1e21, 0.1 + 0.2]) tools.echo({{value: {value}}})"""
    run = server.new_run(code)
    page.set_viewport_size(PHONE)
    visit(page, server, run)
    press(page, "Preview the plan")
    expect(page.locator(".sum")).to_have_text("total 1,000,000,000,000,000,000,000.30000000000000004")
    assert page.locator(".scroller").last.evaluate("table => table.scrollWidth <= table.clientWidth")
    press(page, "Approve 3 calls")
    expect(rows(page, "Calls")).to_have_count(3)
    open_tab(page, "Record")
    names = [
        page.get_by_text(name, exact=True).first for name in ("value.beneficiary_account_holder", "order")
    ]
    assert names[0].bounding_box()["height"] == names[1].bounding_box()["height"]


def test_a_failed_request_shows_its_cause_and_can_be_tried_again(page, server):
    run = server.new_run("await tools.refund({order: 19801})")
    problem = json.dumps({"error": {"type": "store", "message": "The disk is full."}})
    page.route(re.compile(r"/record\?"), lambda route: route.fulfill(status=500, body=problem), times=1)
    visit(page, server, run, view="record")
    expect(page.get_by_role("alert")).to_contain_text("The disk is full.")
    press(page, "Try again")
    expect(fields(page)).to_have_text("order19801")

    open_tab(page, "Scripts")
    page.route(re.compile("/resume"), lambda route: route.abort(), times=1)
    press(call(page, 1), "Approve")
    expect(notices(page)).to_contain_text("may or may not have been done")
    press(call(page, 1), "Approve")
    expect(shown(page, "Result")).to_have_text("refunded 19801")
    assert refunded(server, 19801) == [19801]


def test_a_failure_below_a_long_plan_is_in_view_and_the_plan_cannot_be_approved(page, server):
    visit(page, server, server.new_run(refunds(21001, 60)))
    press(page, "Preview the plan")
    expect(page.locator("tbody tr")).to_have_count(60)
    page.route(re.compile(r"/plan\?"), lambda route: route.abort(), times=1)
    press(page, "Leave out line 1")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Approve 60 calls")).to_be_disabled()
    press(page, "Try again")
    expect(page.get_by_role("button", name="Approve 59 calls")).to_be_enabled()


def test_two_tabs_race_over_a_plan_and_only_the_one_that_arrives_first_runs(tabs, server):
    run = server.new_run(refunds(21101, 3))
    slow, quick = tabs(), tabs()
    network = Delay(slow, "/approve")
    for tab in (slow, quick):
        visit(tab, server, run, DECIDER)
        press(tab, "Preview the plan")
    press(slow, "Approve 3 calls")
    network.wait()
    press(quick, "Leave out line 2")
    press(quick, "Approve 2 calls")
    expect(shown(quick, "Result")).to_be_visible()
    network.release()
    expect(notices(slow)).to_contain_text("stale")
    assert refunded(server, 21101) == [21101, 21103]


def test_an_edit_of_right_to_left_text_reads_from_before_to_after(page, server):
    run = server.new_run("await tools.refund({order: 21201, note: 'שלום'})")
    server.post(f"{run}/resume", {"edit": {"1": {"order": 21201, "note": "עולם"}}})
    visit(page, server, run, view="record")
    assert middle(page.get_by_label("before"))[0] < middle(page.get_by_label("after"))[0]


def test_named_tokens_are_offered_only_what_they_may_do(tabs, server):
    run = server.new_run("await tools.refund({order: 19901})")
    reader, decider = tabs(), tabs()
    visit(reader, server, run, READER)
    expect(fields(call(reader, 1))).to_have_text("order19901")
    expect(reader.get_by_role("main").get_by_role("button")).to_have_text(["Clear decided"])
    visit(decider, server, run, DECIDER)
    press(call(decider, 1), "Approve")
    expect(decider.get_by_role("button", name=re.compile("Delete|Cancel|Fork"))).to_have_count(0)
    expect(call(reader, 1)).to_contain_text("Approved by Accounts payable")


def test_markup_from_scripts_and_tools_is_shown_as_text(page, server):
    markup = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>&amp;"
    code = f"""const text = {json.dumps(markup)}; // \u202e \U000e0041\u2060 👩‍🔬 ❤️
        console.log(text); await tools.echo({{value: text}});
        await tools.fail({{message: text}}).catch(() => {{}});
        await tools.refund({{order: 903, note: text + "\\u202e\\u200b\\u{{e0101}}\\u3164"}});
        throw new Error(text)"""
    server.post("/v1/runs", {"name": markup, "labels": {"markup": markup}}).raise_for_status()
    run = run_path(markup)
    server.post(f"{run}/scripts", {"code": code, "id": markup})
    server.post(f"{run}/fork")

    def is_text(locator):
        expect(locator).to_contain_text(markup)
        assert page.locator("body script, img:not([src='static/icon.svg'])").count() == 0
        assert not re.search("[\u202e\u2060\u3164\U000e0041\U000e0101]", page.locator("body").text_content())

    for view in ("inbox", "runs"):
        visit(page, server, view=view, label=f"markup={markup}")
        is_text(page.locator(f".{view.replace('inbox', 'waiting')}"))
    visit(page, server, run)
    expect(call(page, 3)).to_contain_text(f"{markup}\\u202e\\u200b\\udb40\\udd01\\u3164")
    expect(shown(page, "Code")).to_contain_text("\\udb40\\udc41\\u2060 👩‍🔬 ❤️")
    for place in (page.get_by_role("heading", level=1), shown(page, "Code"), shown(page, "Output")):
        is_text(place)
    for row in rows(page, "Calls").all():
        row.click()
        is_text(dialog(page).locator(".fields"))
        page.keyboard.press("Escape")
    press(page, "Preview the plan")
    is_text(page.locator(".grid"))
    press(page, "Approve 1 call")
    is_text(shown(page, "Error"))
    places = {"History": ".history", "Branches": ".tree", "Compare": ".compare tbody", "Record": ".entries"}
    for view, place in places.items():
        open_tab(page, view)
        is_text(page.locator(place))
    assert TOKEN not in page.url


def test_the_page_follows_a_run_across_a_kill(page, tmp_path):
    with Server(tmp_path) as server:
        code = "await Promise.all([tools.gateOnce({name: 'a'}), tools.gate({name: 'b'})])"
        visit(page, server, server.new_run(code, name="run", wait=0))
        expect(rows(page, "Calls").first).to_contain_text("running")
        server.kill()
        expect(page.get_by_role("status", name="Connection")).to_have_text("Reconnecting…")
        expect(page.get_by_role("alert").first).to_contain_text("The server did not answer.")
        server.start()
        expect(call(page, 1)).to_contain_text("may have taken effect")
        press(page, "Retry")
        expect(call(page, 1)).to_contain_text("Retried")
        server.open_gate("a")
        server.open_gate("b")
        expect(shown(page, "Result")).to_have_text('["a", "b"]')

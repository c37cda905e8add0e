"""The inspector's views, in real Chromium."""

# ruff: noqa: F811 (fixtures)

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.server.browser import (  # noqa: F401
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
from tests.server.process import DECIDER, READER, TOKEN, run_path, until

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def labelled(server, name, code, **labels):
    server.post("/v1/runs", {"name": name, "labels": labels}).raise_for_status()
    server.post(f"{run_path(name)}/scripts", {"code": code}, wait=0 if "gate" in code else 60)
    return run_path(name)


def branch(page, name):
    return page.get_by_role("listitem", name=name, exact=True)


def tab_to(page, target, key="Tab"):
    expect(target).to_be_visible()
    for _ in range(40):
        page.keyboard.press(key)
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {target}")


def test_the_inbox_has_every_run_oldest_first_and_filters_on_the_server(page, server):
    labelled(server, "inbox-b", "await tools.refund({order: 20001})", test="inbox", shop="north")
    labelled(server, "inbox-a", "await tools.pay({memo: '', amount: 3})", test="inbox", shop="south")
    many = "await Promise.all(Array.from({length: 120}, (_, n) => tools.refund({order: 20100 + n})))"
    labelled(server, "inbox-c", many, test="inbox", shop="south")
    visit(page, server, label="test=inbox")
    expect(page.locator(".total")).to_contain_text("122 calls wait")
    assert page.locator("article.call a.name").all_inner_texts()[:3] == ["inbox-b", "inbox-a", "inbox-c"]
    press(page, "Next")
    expect(page.locator("article.call")).to_have_count(22)
    press(call(page, "120 of inbox-c"), "Approve")
    expect(page.locator(".total")).to_contain_text("121 calls wait")

    page.get_by_label("Label", exact=True).select_option(label="shop=south (120)")
    page.get_by_label("Tool").select_option(label="pay (1)")
    expect(page.locator("article.call a.name")).to_have_text(["inbox-a"])
    press(page, "Stop filtering by shop=south")
    page.get_by_label("Tool").select_option("")
    for name in ("a", "b"):
        page.get_by_label(f"Select call 1 of inbox-{name}").check()
    press(page, "Approve the selected calls")
    press(page, "Approve 2 calls")
    until(lambda: server.calls("refund", order=20001) and server.calls("pay", amount=3))


def test_runs_are_filtered_by_status_and_name_and_none_is_missed(page, server):
    done = labelled(server, "status-done", "1", test="status")
    labelled(server, "status-failed", "null.x", test="status")
    paused = labelled(server, "status-paused", "await tools.refund({order: 1})", test="status")
    both = "await Promise.all([tools.gate({name: 'status'}), tools.refund({order: 1})])"
    labelled(server, "status-running", both, test="status")
    server.post(f"{paused}/fork", {"name": "status-cut", "at": 2})
    server.post(f"{done}/fork", {"name": "status-Child"})
    server.post("/v1/runs/status-Child/scripts", {"code": "await tools.refund({order: 1})"})
    visit(page, server, view="runs", label="test=status")
    names = page.get_by_role("list", name="Runs").get_by_role("link")
    wanted = {"Failed 1": ["failed"], "Interrupted 1": ["cut"], "Paused 3": ["Child", "running", "paused"]}
    for button, endings in wanted.items():
        press(page, button)
        expect(names).to_have_text([f"status-{each}" for each in endings])
    page.get_by_label("Filter by name").fill("child")
    expect(names).to_have_text(["status-Child"])
    server.open_gate("status")


def test_a_plan_of_500_calls_is_amended_on_the_server_and_approved_with_one_button(page, server):
    code = """for (let n = 0; n < 500; n++)
        await tools.pay({memo: `bill ${n}.`, amount: 1000.1 + n}).catch(() => {})"""
    run = server.new_run(code)
    visit(page, server, run, DECIDER)
    press(page, "Preview the plan")
    expect(page.get_by_role("columnheader")).to_have_text(["#", "memo", "amounttotal 624,800.0"])
    expect(page.locator("tbody tr")).to_have_count(500)

    page.get_by_label("Filter the plan").fill("bill 49")
    expect(page.locator("tbody tr")).to_have_count(11)
    expect(page.get_by_text("The filter hides 489 calls")).to_be_visible()
    network = Delay(page, "/preview")
    press(page, "Leave out line 50")
    network.wait()
    expect(page.get_by_role("button", name="Approve 500 calls")).to_be_disabled()
    network.release()
    press(page, "Leave out these 10")
    expect(page.locator("tr[data-left-out]")).to_have_count(11)
    press(page, "Put back line 500")
    press(page, "Edit line 500")
    page.get_by_label("Arguments, as JSON").fill('{"memo": "bill 499.", "amount": 0.25}')
    press(page, "Change the plan")
    expect(page.locator("tbody tr").last).to_contain_text("1499.1 → 0.25")

    page.reload()
    expect(page.locator(".sum")).to_have_text("total 608,805.15")
    assert not server.calls("pay", amount=1000.1)
    page.locator(".sticky button").click()
    expect(page.get_by_role("article", name="Script 1").locator("header")).to_contain_text("done")
    paid = [each for each in server.get(f"{run}/calls")["calls"] if each["state"] == "done"]
    assert (len(paid), paid[-1]["args"]["amount"]) == (490, 0.25)
    assert {each["decided_by"] for each in paid} == {"Accounts payable"}


def test_currencies_are_summed_apart_in_the_plan_and_can_be_in_a_spreadsheet(tabs, server):
    code = """const lines = [["10.50", "EUR", 1], [9000, "JPY", "=1"], ["-0.25", "EUR", 2]];
        for (const [amount, currency, fee] of lines) {
            await tools.refund({order: 20801, note: "Zürich"});
            await tools.echo({value: {amount, currency, fee}}) }"""
    run = server.new_run(code)
    page, reader = tabs(), tabs()
    visit(reader, server, run, READER, view="plan")
    expect(reader.get_by_role("main")).to_contain_text("Your token may only read")
    visit(page, server, run, DECIDER)
    press(page, "Preview the plan")
    expect(page.locator(".sum")).to_have_text(["total (EUR) 10.25", "total (JPY) 9,000", "no total"])
    visit(reader, server, run, READER, view="plan", plan=page.url.partition("plan=")[2])
    expect(reader.locator(".sum")).to_have_count(3)
    expect(reader.get_by_role("main").get_by_role("button")).to_have_count(0)
    press(page, "Approve 6 calls")
    expect(shown(page, "Result")).to_be_visible()

    open_tab(reader, "Record")
    with reader.expect_download() as saved:
        press(reader, "Download CSV")
    text = saved.value.path().read_text("utf-8")
    assert text.startswith("\ufeffid,") and "Zürich" in text
    lines = [line for line in csv.DictReader(text.splitlines()) if line["tool"] == "echo"]
    assert [[line[f"args.value.{name}"] for name in ("amount", "currency", "fee")] for line in lines] == [
        ["10.50", "EUR", "1"],
        ["9000", "JPY", "'=1"],
        ["-0.25", "EUR", "2"],
    ]


def test_a_plan_says_what_it_repeats_when_it_is_incomplete_and_when_it_is_stale(page, server):
    run = server.new_run("await tools.refund({order: 20301}); null.name")
    server.post(f"{run}/approve", {"calls": ["1"]})
    code = "const note = await tools.refund({order: 20301}); await tools.refund({order: 20302, note})"
    server.post(f"{run}/scripts", {"code": code})
    visit(page, server, run)
    expect(call(page, 2)).to_contain_text("It repeats call #1")
    press(page, "Preview the plan")
    expect(page.get_by_role("main")).to_contain_text("This plan may be incomplete")
    expect(page.locator("td.marks .badge")).to_have_text(["repeats #1", "has a made-up value"])
    server.post(f"{run}/resume", {"results": {"2": "by hand"}})
    expect(page.get_by_role("button", name="Approve 2 calls")).to_be_disabled()
    press(page, "Preview again")
    press(page, "Approve 1 call")
    expect(shown(page, "Result")).to_have_text("refunded 20302")


def test_a_failed_script_shows_its_line_call_and_effects_and_is_repaired_there(page, server):
    code = """for (const seat of [20401, 20402, 20403]) {
        if (seat > 20402) await tools.fail({message: 'full'})
        await tools.book({seat}) }"""
    run = server.new_run(code)
    visit(page, server, run)
    expect(page.get_by_label("The failing line")).to_contain_text("tools.fail")
    expect(page.locator(".results")).to_contain_text('fail #3 {"message": "full"}')
    expect(page.locator(".results")).to_contain_text("These had happened: book (2).")
    press(page, "Repair…")
    page.get_by_label("Corrected script").fill(code.replace("seat > 20402", "false"))
    press(page, "Preview the repair")
    expect(page.locator("td[data-name=seat]")).to_have_text(["20403"])
    press(page, "Approve 1 call")
    repair = page.get_by_role("article", name="Script 2")
    expect(rows(repair, "Calls").first).to_contain_text("from the record")
    press(repair, "Revert…")
    press(dialog(page), "Revert")
    until(lambda: server.calls("unbook", seat=20401))
    assert [len(server.calls("book", seat=seat)) for seat in (20401, 20402, 20403)] == [1, 1, 1]


def test_python_has_its_colours_and_its_failing_line_and_is_repaired(page, server):
    server.post("/v1/runs", {"name": "python-page", "language": "python"})
    code = "# one\ndef half(n):\n    return n / None\nhalf(await tools.count(n=8))"
    server.post("/v1/runs/python-page/scripts", {"code": code})
    visit(page, server, "python-page")
    expect(page.locator(".code .keyword")).to_have_text(["def", "return", "await"])
    expect(page.locator(".code .comment")).to_have_text("# one")
    expect(page.get_by_label("The failing line")).to_have_text("return n / None")
    press(page, "Repair…")
    page.keyboard.type("    return n // 2")  # the failing line is selected
    press(page, "Run the repair")
    expect(shown(page, "Result")).to_have_text("4")


def test_the_record_says_what_happened_and_who_did_it(page, server):
    code = """await Promise.all([tools.refund({order: 20501}), tools.refund({order: 20502})]);
        await Promise.all([tools.gate({name: 'never'}), tools.refund({order: 20503})])"""
    run = server.new_run(code)
    visit(page, server, run)
    page.get_by_label("Your name").fill("<b>finance")
    press(call(page, 1), "Edit…")
    for text, problem in [("{", "not JSON"), ('{"order": "x"}', "Bad arguments")]:
        page.get_by_label("Arguments, as JSON").fill(text)
        press(page, "Approve with these")
        expect(dialog(page)).to_contain_text(problem)
    page.get_by_label("Arguments, as JSON").fill('{"order": 9007199254740993}')
    press(page, "Approve with these")
    press(call(page, 2), "Answer…")
    page.get_by_label("Result, as JSON").fill("7")
    press(dialog(page), "Answer")
    expect(rows(page, "Calls").nth(2)).to_contain_text("running")
    press(page, "Cancel script…")
    press(dialog(page), "Cancel script")
    told = ["Edited by <b>finance", "Answered by <b>finance7", "cut off", "never started"]
    expect(rows(page, "Calls")).to_contain_text(told)
    rows(page, "Calls").nth(2).click()
    expect(dialog(page)).to_contain_text("It may have taken effect")
    page.keyboard.press("Escape")

    open_tab(page, "Record")
    expect(page.locator(".event")).to_contain_text("cancelled by <b>finance")
    press(page, "Decided")
    entries = page.get_by_role("list", name="Calls").get_by_role("listitem")
    expect(entries).to_contain_text(["order20501 → 9007199254740993", "Given in its place7"])
    expect(entries.first).to_contain_text(re.compile(r"Edited by <b>finance.*\d\d:\d\d:\d\d"))
    with page.expect_download() as saved:
        press(page, "Download CSV")
    lines = [*csv.DictReader(saved.value.path().read_text("utf-8-sig").splitlines())]
    assert [line["decision"] for line in lines] == ["edit", "results", "", ""]


def test_9900_calls_are_followed_live_and_found_by_text_late_in_their_arguments(page, server):
    run = server.new_run()
    visit(page, server, run)
    expect(page.get_by_text("no script yet")).to_be_visible()
    code = """await tools.echo({value: 'x'.repeat(30000) + 'Zürich "west"'});
        for (let batch = 0; batch < 99; batch++)
            await Promise.all(Array.from({length: 100}, (_, n) => tools.count({n: batch * 100 + n})))"""
    server.post(f"{run}/scripts", {"code": code}, wait=0)
    expect(page.locator("article > header")).to_contain_text("done9,901 calls")
    page.get_by_role("listbox", name="Calls").press("End")
    expect(rows(page, "Calls").last).to_contain_text('{"n": 9899}')
    assert page.locator("*").count() < 1000
    page.get_by_label("Filter calls").fill('zÜrich "west')
    expect(rows(page, "Calls")).to_contain_text(["echo"])
    expect(rows(page, "Calls")).to_have_count(1)


def test_forking_before_a_call_says_what_runs_again_and_inherited_calls_keep_their_duration(page, server):
    code = """await Promise.all([tools.gate({name: 'parallel'}), tools.count({n: 1}).then(() =>
        Promise.all([tools.book({seat: 20601}), tools.book({seat: 20602})]))])"""
    run = server.new_run(code, wait=0)
    until(lambda: server.calls("book", seat=20602))
    server.open_gate("parallel")
    server.value(run)
    visit(page, server, run)
    expect(rows(page, "Calls")).to_have_count(4)
    took = rows(page, "Calls").first.locator(".took").inner_text()
    rows(page, "Calls").last.click()
    press(page, "Fork before it…")
    groups = dialog(page).locator(".group")
    expect(groups).to_have_text(
        [re.compile("2 calls started in one step.*20601.*20602"), re.compile("will not run again.*gate #1")]
    )
    page.get_by_label("Name of the branch").fill("before-20602")
    press(dialog(page), "Fork")
    press(page, "Resume with this server's tools")
    expect(shown(page, "Result")).to_be_visible()
    assert (len(server.calls("book", seat=20602)), len(server.calls("gate", name="parallel"))) == (2, 1)
    expect(rows(page, "Calls").first.locator(".took")).to_have_text(took)
    assert server.get("/v1/runs/before-20602/calls/1")["ended"] == server.get(f"{run}/calls/1")["ended"]


def test_branches_run_all_or_none_and_one_is_committed_and_others_dropped(page, server):
    code = """const seat = await branch(Array.from({length: 10}, (_, n) => 20700 + n));
        if (seat === 20709) throw new RangeError('taken'); await tools.book({seat}); seat % 100"""
    server.new_run(code, name="seats")
    server.new_run(name="seats.1-7")
    visit(page, server, "seats")
    press(page, "Run all branches…")
    press(dialog(page), "Run all branches")
    expect(dialog(page)).to_contain_text("None of them was run")
    assert server.http.get("/v1/runs/seats.1-1").status_code == 404
    server.http.delete("/v1/runs/seats.1-7")
    press(dialog(page), "Run all branches")
    expect(page.locator(".tree .cause")).to_have_text(
        ["the original", *(f"value {20700 + n}" for n in range(10))]
    )
    expect(page.locator(".tree .came code")).to_have_text(
        ["Waits at branch", *"012345678", "RangeError: taken"]
    )
    expect(branch(page, "seats.1-4")).to_contain_text("Plans 1 × book")

    branch(page, "seats.1-4").get_by_role("link", name="Review and commit").click()
    press(page, "Commit 1 call")
    expect(page.locator(".top")).to_contain_text("committed")
    open_tab(page, "Branches")
    expect(branch(page, "seats.1-4")).to_contain_text("Effects: book (1)")
    expect(page.get_by_role("link", name="Review and commit")).to_have_count(0)
    assert [each["seat"] for each in server.calls("book") if each["seat"] // 100 == 207] == [20703]
    revert = branch(page, "seats.1-4").get_by_role("button", name="Revert…")
    place = revert.bounding_box()
    for name in ("seats.1-1", "seats.1-2"):
        page.get_by_label(f"Select {name}", exact=True).check()
    press(page, "Drop…")
    press(dialog(page), "Drop")
    expect(page.locator(".tree li[data-gone]")).to_have_count(2)
    assert revert.bounding_box() == place
    revert.click()
    press(dialog(page), "Revert")
    until(lambda: server.calls("unbook", seat=20703))


def test_five_siblings_stay_together_and_are_compared_whole_once_their_parent_is_deleted(page, server):
    code = """const value = await branch([250, "250", 251, 252, 253]);
        await tools.count({n: 1}); await tools.echo({value: 'x'.repeat(30000) + ' ' + typeof value}); value"""
    run = server.new_run(code)
    names = [each["name"] for each in server.post(f"{run}/branches").json()["branches"]]
    visit(page, server, run)
    press(page, "Delete…")
    press(dialog(page), "Delete")
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
    visit(page, server, names[2], view="branches")
    expect(page.locator(".tree a.name")).to_have_text(names)
    expect(page.locator(".tree")).to_contain_text("Their parent has been deleted")
    open_tab(page, "Compare")
    expect(page.locator("thead a")).to_have_text(names)
    expect(page.locator(".compare")).to_contain_text("The same up to position 4")
    expect(page.locator("tr[data-differs] > th")).to_contain_text(["Result", "Call 1", "Call 3"])
    expect(page.locator("tr[data-differs]")).to_have_count(3)

    visit(page, server, names[0], view="compare", **{"with": names[:2]})
    expect(page.locator("tbody tr").first.locator("mark")).to_have_text(["250", '"250"'])
    expect(page.locator("tbody tr").last.locator("mark")).to_have_text(
        ["number", "number", "string", "string"]
    )


def test_questions_external_calls_choices_and_images(page, server):
    code = f"""const answers = [await tools.interview(), await tools.locate({{parcel: 7}})];
        answers.push(await branch([1, "1"]));
        attach(Uint8Array.from(atob("{PIXEL}"), each => each.charCodeAt(0)), "dot.png"); answers"""
    visit(page, server, server.new_run(code))
    waiting = page.locator("article.call[data-open]")
    expect(waiting).to_contain_text("Which address?")
    press(waiting, "Answer…")
    page.get_by_label("Answer", exact=True).fill('The "old" one')
    press(dialog(page), "Answer")
    press(waiting, "Give its result…")
    page.get_by_label("Result, as JSON").fill('"depot"')
    press(dialog(page), "Answer")
    press(waiting, "Choose one…")
    page.get_by_label("Value", exact=True).select_option(label='"1"')
    press(page, "Carry on")
    expect(shown(page, "Result")).to_contain_text('one", "depot", "1"]')
    expect(page.get_by_role("img", name="dot.png")).to_have_js_property("naturalWidth", 1)


def test_everything_works_by_keyboard(page, server):
    code = """await tools.count({n: 1});
        for (const order of [901, 902, 903]) await tools.refund({order}).catch(() => {})"""
    run = server.new_run(code, name="keyboard")
    keys = page.keyboard

    def enter(role, name, key="Tab"):
        target = page.get_by_role(role, name=name, exact=True)
        expect(target).to_be_enabled()
        tab_to(page, target, key)
        keys.press("Enter")

    page.goto(server.url)
    page.get_by_label("Token").fill("wrong")
    keys.press("Enter")
    expect(page.get_by_text("did not accept")).to_be_visible()
    expect(page.get_by_label("Token")).to_be_focused()
    keys.type(f"{TOKEN}\n")
    expect(page.get_by_role("status", name="Connection")).to_have_text("Live")
    page.get_by_role("link", name="Runs", exact=True).press("Enter")
    expect(page.get_by_label("Filter by name")).to_be_visible()
    keys.type("/keyboard")
    expect(page.get_by_role("list", name="Runs").get_by_role("link")).to_have_count(1)
    enter("link", "keyboard")

    enter("button", "Approve")
    expect(call(page, 3)).to_be_visible()
    expect(call(page, 2)).to_be_focused()  # so a second Enter decides nothing
    enter("button", "Preview the plan", "Shift+Tab")
    enter("button", "Leave out line 1")
    enter("button", "Approve 1 call", "Shift+Tab")
    expect(shown(page, "Result")).to_be_visible()
    assert [len(server.calls("refund", order=order)) for order in (901, 902)] == [1, 0]

    calls = page.get_by_role("listbox", name="Calls")
    tab_to(page, calls)
    keys.press("End")
    keys.press("Enter")
    expect(fields(dialog(page))).to_have_text("order903")
    keys.press("Escape")
    expect(calls).to_be_focused()

    enter("link", "History", "Shift+Tab")
    tab_to(page, page.get_by_role("listbox", name="History"))
    for key in ["ArrowDown"] * 4 + ["Enter"]:
        keys.press(key)
    expect(dialog(page).locator(".consequences")).to_be_visible()
    keys.type("by-keys\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("by-keys")
    assert (server.get("/v1/runs/by-keys")["forked_at"], server.get(run)["status"]) == (4, "done")

"""The folder that an exploration leaves."""

import json

import genai_prices
import pytest
from langgraph.checkpoint.memory import InMemorySaver

from forkpoint import UsageError
from forkpoint.langchain import explore, write_record
from tests.branching.rig import Rig, counting, thread

USAGE = {
    "input_tokens": 1000,
    "output_tokens": 50,
    "total_tokens": 1050,
    "input_token_details": {"cache_read": 800},
}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("model", ["gpt-4o", "not-in-any-table"])
async def test_transcripts_summary_and_timeline(tmp_path, model):
    rig = Rig(InMemorySaver(), counting(3), model={"model_name": model, "usage": USAGE})
    await rig.start(steps=2)
    found = await explore(rig.agent, thread(), {"a": "hint a", "b": None}, record=tmp_path)

    parent, child = lines(tmp_path / "parent-transcript.jsonl"), lines(tmp_path / "child-a-transcript.jsonl")
    assert [each["content"] for each in parent] == ["task", "", "r0", "", "r1"]
    assert [each["content"] for each in child] == ["", "r2", "r0 r1 r2 hint a"]
    assert "| Answer | r0 r1 r2 hint a | r0 r1 r2 |" in (tmp_path / "summary.md").read_text()

    timeline = json.loads((tmp_path / "timeline.json").read_text())
    steps = timeline["children"]["a"]["steps"]
    assert [(step["kind"], step["name"]) for step in steps] == [
        ("model", model),
        ("tool", "step"),
        ("model", model),
    ]
    assert all(step["wall_ms"] > 0 for step in steps)
    assert timeline["pause_ms"] == pytest.approx(found.pause_ms, abs=0.001)
    cost = None
    if model == "gpt-4o":
        usage = genai_prices.Usage(input_tokens=4000, cache_read_tokens=3200, output_tokens=200)
        cost = pytest.approx(float(genai_prices.calc_price(usage, model).total_price))
    totals = {"model_calls": 4, "input_tokens": 4000, "output_tokens": 200, "cached_tokens": 3200}
    assert timeline["total"] == {**totals, "cost_usd": cost}

    asked = len(rig.requests)
    with pytest.raises(UsageError, match="already holds a record"):
        await explore(rig.agent, thread(), ["c"], record=tmp_path)
    assert len(rig.requests) == asked


def test_no_name_escapes_the_folder_or_takes_anothers_file(tmp_path):
    folder, outside = tmp_path / "deep" / "record", tmp_path / "outside"
    folder.mkdir(parents=True)
    outside.write_text("kept")
    (folder / "child-link-transcript.jsonl").symlink_to(outside)
    names = ["../../outside", str(outside), "..\\x", "a/b", "a_b", "A_B", "a_b-2", "京" * 100, "\0", "link"]

    children = {name: {"messages": [{"content": name}]} for name in names}
    write_record(folder, parent={"messages": []}, children=children, pause_ms=0)

    listed = json.loads((folder / "timeline.json").read_text())["children"]
    assert [lines(folder / listed[name]["transcript"]) for name in names] == [[{"content": n}] for n in names]
    assert len({path.name.casefold() for path in folder.iterdir()}) == len(names) + 3
    assert {path for path in tmp_path.rglob("*") if folder not in path.parents} == {
        folder,
        folder.parent,
        outside,
    }
    assert outside.read_text() == "kept"


def test_answers_stay_text_in_the_summary(tmp_path):
    child = {"messages": [], "answer": "a | b\n<script>![x](y)\x1b[2J\ud800"}
    write_record(tmp_path, parent={"messages": []}, children={"x|y": child}, pause_ms=0, note="Scripted.")
    summary = (tmp_path / "summary.md").read_text()
    assert "| x\\|y |" in summary and "Scripted." in summary
    assert "| Answer | a \\| b<br>&lt;script>!\\[x\\](y) \\[2J\\ud800 |" in summary


def test_a_bad_transcript_or_folder_is_named(tmp_path):
    child = {"messages": [], "steps": [{"kind": "model", "name": "m"}]}
    with pytest.raises(UsageError, match=r"branch 'a'.*steps\.0\.wall_ms"):
        write_record(tmp_path, parent={"messages": []}, children={"a": child}, pause_ms=0)
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="Cannot make the record's folder"):
        write_record(tmp_path / "file", parent={"messages": []}, children={}, pause_ms=0)

"""`forkpoint demo`."""

import json
from pathlib import Path

from forkpoint.cli.demo_trip import HINTS


def record():
    [folder] = Path("results").iterdir()
    transcripts = {path.name: path.read_text().splitlines() for path in folder.glob("*.jsonl")}
    return (
        transcripts,
        (folder / "summary.md").read_text(),
        json.loads((folder / "timeline.json").read_text()),
    )


def test_with_no_model_it_says_so_and_gives_four_different_plans(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    outcome = cli("demo")
    transcripts, summary, timeline = record()

    assert outcome.status == 0 and "Forked after 3 steps" in outcome.out
    assert any(all(name in line for name in ("parent", *HINTS)) for line in outcome.out.splitlines())
    assert all("scripted" in text for text in (outcome.out, summary, timeline["note"]))
    assert transcripts.keys() == {"parent-transcript.jsonl", *(f"child-{n}-transcript.jsonl" for n in HINTS)}
    assert len({json.loads(lines[-1])["content"] for lines in transcripts.values()}) == 4
    tracks = [timeline["parent"], *timeline["children"].values()]
    assert [sum(step["name"] == "weather" for step in each["steps"]) for each in tracks] == [2, 0, 0, 0]
    assert timeline["total"]["cost_usd"] is None and timeline["pause_ms"] > 0


def test_a_model_that_answers_at_once_is_forked_before_its_answer(cli, endpoint):
    endpoint.respond = lambda messages: {"content": f"I read: {messages[-1]['content']}"}
    outcome = cli("demo", *endpoint.options)
    transcripts, summary, timeline = record()

    assert outcome.status == 0 and "answered after 0 of 3 steps" in summary
    for name, hint in HINTS.items():
        [line] = transcripts[f"child-{name}-transcript.jsonl"]
        assert json.loads(line)["content"] == f"I read: {hint}"
    assert timeline["total"]["input_tokens"] == 400 and len(endpoint.requests) == 4


def test_a_failing_model_or_folder_gives_one_line(cli, endpoint):
    endpoint.respond = lambda _: 401
    outcome = cli("demo", *endpoint.options)
    assert outcome.status == 2 and outcome.err.count("\n") == 1 and "refused the key" in outcome.err
    assert cli("demo", "--results", "shop.py").is_refusal("Cannot make the record's folder")

import re

from examples import classify_records


async def test_one_script_classifies_and_analyses_a_hundred_records(capsys):
    await classify_records.main(None)
    printed = capsys.readouterr().out
    assert "a scripted model" in printed and "has 4 messages" in printed
    assert "Calls: 100 classify, 1 js_eval, 1 list_records, 100 outline, 100 task" in printed
    groups = re.findall(r"^(\d+) are (.+), such as (\w+) \(classes", printed, re.MULTILINE)
    assert sum(int(count) for count, _, _ in groups) == 100
    for _, kind, name in groups:
        assert classify_records.classify.invoke({"name": name}) == kind

import os
import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "survey.py"


def survey(tmp_path, *arguments):
    (tmp_path / "temp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "temp")}
    return subprocess.run(
        [sys.executable, EXAMPLE, *arguments], capture_output=True, text=True, env=environment, cwd=tmp_path
    )


def number(pattern, text):
    return int(re.search(pattern.replace("N", r"([\d,]+)", 1), text)[1].replace(",", ""))


def test_the_standard_library(tmp_path):
    done = survey(tmp_path)
    assert done.returncode == 0, done.stderr
    files = number("Surveying N", done.stdout)
    before, after = number("after N reads", done.stdout), number("made N reads", done.stdout)
    retried = number("retried: N", done.stdout)
    assert files > 300 and "status -9" in done.stdout
    assert 0 < retried <= 16 and before + after == files + retried
    assert number("since the fork: N", done.stdout) == 0


def test_a_folder_with_known_answers(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "long.py").write_text("# TODO one\nx = 1  # FIXME two\n" + "pass\n" * 98)
    (folder / "short.c").write_bytes(b"// HACK caf\xe9\r\nint TODOS;")
    (folder / "empty.js").touch()
    done = survey(tmp_path, folder)
    assert "3 TODO, FIXME, XXX and HACK comments in 102 lines of 3 files" in done.stdout
    by_count, by_density = (path.read_text() for path in sorted(tmp_path.glob("temp/*/by-*.txt")))
    assert by_count.index("long.py") < by_count.index("short.c")
    assert by_density.index("short.c") < by_density.index("long.py")
    assert sorted(os.listdir(folder)) == ["empty.js", "long.py", "short.c"]
    assert sorted(os.listdir(tmp_path)) == ["project", "temp"]


def test_a_folder_without_sources(tmp_path):
    refused = survey(tmp_path, tmp_path)
    assert refused.returncode == 2 and "no source files" in refused.stderr

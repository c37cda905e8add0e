"""Commands, scripts and files in one sandbox."""

import asyncio
import os
import subprocess
import sys

import pytest

from forkpoint import Result
from forkpoint.errors import UsageError
from forkpoint.sandbox import Sandbox, SandboxError, SandboxLimits
from tests.sandbox.support import SPIN, shell, until_exists, value


async def test_a_command_gives_its_output_in_order_and_its_status(box):
    result = await box.execute("pwd; echo two >&2; echo three >/dev/stderr; printf '\\xff'; cat; exit 3")
    assert (result.status, result.output, result.exit_code) == ("done", "/workspace\ntwo\nthree\n\ufffd", 3)
    assert (await box.execute("kill -9 $$")).exit_code == 137


async def test_a_command_may_be_longer_than_an_argument(box):
    assert await shell(box, f"wc -c <<'END'\n{'x' * 500_000}\nEND") == "500001\n"


async def test_a_spoiled_working_directory_can_be_repaired(box):
    await shell(box, "chmod 0 /workspace")
    await shell(box, "rmdir /workspace")
    assert await shell(box, "pwd") == "/workspace\n"


async def test_commands_run_side_by_side(box):
    waiting = asyncio.ensure_future(shell(box, "until test -e go; do sleep 0.01; done; echo first"))
    assert await shell(box, "touch go; echo second") == "second\n"
    assert await waiting == "first\n"


async def test_a_background_server_outlives_its_command_and_python_reaches_it(box):
    await shell(box, "echo hi > page; python -u -m http.server 0 -b 127.0.0.1 > log &")
    port = int(await shell(box, r"until grep -soP 'port \K\d+(?= )' log; do sleep 0.02; done"))
    code = f"from urllib.request import *; urlopen('http://localhost:{port}/page').read().decode()"
    assert await value(box, code) == "hi\n"


async def test_python_keeps_its_names_and_returns_the_last_expression(box):
    result = await box.python("import os\nx = 20\nprint('a')\nos.system('echo b')\n{'x': [x + 1, None]}")
    assert isinstance(result, Result)
    assert (result.status, result.stdout, result.value) == ("done", "a\nb\n", {"x": [21, None]})
    assert await value(box, "x") == 20
    assert await value(box, "range(x)") == "range(0, 20)"
    assert await value(box, "\ufeffimport asyncio\r\nawait asyncio.sleep(0, x)\r\n") == 20
    assert "<result>20</result>" in str(await box.python("x"))


async def test_an_exception_keeps_the_state_and_shows_only_the_scripts_frames(box):
    result = await box.python("x = 1\ndef f():\n    raise KeyError('k')\nf()")
    assert (result.status, result.error.type, result.error.message) == ("error", "KeyError", "'k'")
    assert "raise KeyError" in str(result)
    assert "forkpoint" not in str(result)
    assert (await box.python("def (")).error.type == "SyntaxError"
    assert (await box.python("raise SystemExit(2)")).error.type == "SystemExit"
    assert (await box.python("input()")).error.type == "EOFError"
    assert await value(box, "x") == 1


async def test_a_crash_costs_the_variables_and_not_the_files(box):
    result = await box.python("import os; x = 1; open('f', 'w').close(); print('bye'); os.abort()")
    assert (result.status, result.stdout) == ("error", "bye\n")
    assert "variables" in result.error.message
    assert await value(box, "import os; ['x' in globals(), os.listdir()]") == [False, ["f"]]


async def test_python_imports_the_environment_and_the_working_directory(box):
    await value(box, "import xxhash")
    await box.upload("mine.py", "answer = 42")
    assert await value(box, "import mine; mine.answer") == 42


async def test_multiprocessing_finds_a_scripts_functions(box):
    code = """
import multiprocessing
def twice(n): return tool_call('double', {'number': n})
with multiprocessing.get_context('fork').Pool(2) as pool: doubled = pool.map(twice, range(4))
doubled"""
    assert await value(box, code) == [0, 2, 4, 6]


async def test_a_named_environment_shows_its_packages_but_not_its_neighbours(tmp_path):
    project = tmp_path / "my project"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project], check=True)
    [packages] = project.glob("lib/*/site-packages")
    (packages / "only_here.py").write_text("name = 'installed'")
    (packages / "editable.pth").write_text(str(project))
    (project / "edited").mkdir()
    (project / "edited/__init__.py").write_text("name = 'editable'")
    (project / ".env").write_text("KEY=secret")
    async with Sandbox(python=project) as box:
        assert (
            await value(box, "import only_here, edited; only_here.name + edited.name") == "installededitable"
        )
        assert (await box.python("import xxhash")).error.type == "ModuleNotFoundError"
        assert await shell(box, "python -c 'import only_here; print(only_here.name)'") == "installed\n"
        with pytest.raises(FileNotFoundError):
            await box.download(str(project / ".env"))
        with pytest.raises(OSError, match="Read-only"):
            await box.upload(packages / "new.py", b"")


async def test_one_script_runs_at_a_time(box):
    first = asyncio.ensure_future(box.python("import time; time.sleep(0.05); x = 1"))
    assert (await asyncio.gather(first, box.python("x + 1")))[1].value == 2


async def test_cancelling_stops_the_work_and_keeps_the_sandbox(box):
    script = asyncio.ensure_future(box.python(f"x = 1; open('a', 'w').close()\n{SPIN}"))
    command = asyncio.ensure_future(box.execute("touch b; sleep 100"))
    await until_exists(box, "a -a -e b")
    script.cancel()
    command.cancel()
    assert await value(box, "x") == 1
    await shell(box, "while grep -qs '(sleep)' /proc/[0-9]*/stat; do sleep 0.01; done")


async def test_files_go_in_and_out(box):
    content = os.urandom(3_000_000)
    await box.upload("/workspace/new/deep folder/é.bin", content)
    await box.upload("note.txt", "héllo")
    assert await shell(box, "cat note.txt; cp new/*/* copy") == "héllo"
    assert await box.download("/workspace/copy") == content


async def test_file_errors_are_the_usual_ones(box):
    await shell(box, "mkfifo pipe; touch locked; chmod 0 locked")
    for path, error in [("no", FileNotFoundError), ("/tmp", IsADirectoryError), ("locked", PermissionError)]:
        with pytest.raises(error):
            await box.download(path)
    with pytest.raises(OSError, match="regular file"):
        await box.download("pipe")


async def test_a_seed_is_copied_and_never_changed(tmp_path):
    seed = tmp_path / "seed"
    (seed / "sub").mkdir(parents=True, mode=0o700)
    (seed / "sub/data").write_text("one")
    (seed / "run").write_text("#!/bin/sh\necho ran")
    (seed / "run").chmod(0o700)
    (tmp_path / "outside").write_text("secret")
    (seed / "link").symlink_to(tmp_path / "outside")
    async with Sandbox(seed=seed) as box:
        assert (
            await shell(box, "./run; echo two >> sub/data; cat sub/data; rm run; ! cat link 2>&-")
            == "ran\nonetwo\n"
        )
    assert (seed / "sub/data").read_text() == "one"
    assert sorted(os.listdir(seed)) == ["link", "run", "sub"]


async def test_another_thread_with_its_own_loop_can_use_an_open_sandbox(box):
    async def elsewhere():
        async with await box.fork() as branch:
            await branch.upload("n", "4")
            return await shell(branch, 'tool_call double "{\\"number\\": $(cat n)}"')

    assert await asyncio.to_thread(asyncio.run, elsewhere()) == "8\n"


async def test_closing_ends_what_is_running(box):
    running = [
        asyncio.ensure_future(box.execute("touch a; sleep 100")),
        asyncio.ensure_future(box.python(SPIN)),
    ]
    await until_exists(box, "a")
    await box.close()
    for outcome in await asyncio.gather(*running, return_exceptions=True):
        assert isinstance(outcome, SandboxError)
    with pytest.raises(UsageError, match="closed"):
        await box.execute("true")


async def test_bad_arguments_are_named(box, tmp_path):
    with pytest.raises(UsageError, match="NUL"):
        await box.execute("echo \0")
    with pytest.raises(UsageError, match="timeout"):
        await box.python("1", timeout=-1)
    with pytest.raises(UsageError, match="hint"):
        await box.fork(hint=3)
    with pytest.raises(UsageError, match="disk_bytes"):
        SandboxLimits(disk_bytes=0)
    with pytest.raises(UsageError, match="env"):
        Sandbox(env={"A": 1})
    with pytest.raises(UsageError, match="not a folder"):
        await Sandbox(seed=tmp_path / "missing").open()
    with pytest.raises(UsageError, match="no Python"):
        await Sandbox(python=tmp_path).open()
    with pytest.raises(UsageError, match="async with"):
        await Sandbox().execute("true")

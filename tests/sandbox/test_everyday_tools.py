"""What people do in a project's folder: rename things, commit, and install a package."""

import subprocess
import sys
import zipfile

import pytest

from forkpoint.sandbox import Sandbox, SandboxLimits
from tests.needs import require
from tests.sandbox.support import shell, value

LISTING = "find . -mindepth 1 -printf '%P %y %m %l\\n' | sort"


@pytest.fixture
def seed(tmp_path):
    (tmp_path / "seed/src/deep/empty").mkdir(parents=True)
    (tmp_path / "seed/src/deep/a.txt").write_text("a")
    (tmp_path / "seed/src/link").symlink_to("deep/a.txt")
    return tmp_path / "seed"


def wheel(folder, name, version):
    about = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", f"version = {version!r}\ndef main(): print('hello', version)")
        archive.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{about}/entry_points.txt", f"[console_scripts]\ngreet = {name}:main\n")
        archive.writestr(f"{about}/RECORD", "")


async def test_git_moves_a_seeded_folder_and_commits(seed):
    require("git")
    async with Sandbox(seed=seed) as box:
        await shell(
            box, "git init -q && git add . && git commit -qm one && git mv src lib && git commit -qm two"
        )
        assert await shell(box, "git ls-files; git status -s; cat lib/link") == "lib/deep/a.txt\nlib/link\na"
        async with await box.fork() as branch:
            await shell(branch, "git config user.name Own && git mv lib/deep top && git commit -qm three")
            assert await shell(branch, "git log --format=%an") == "Own\nSandbox\nSandbox\n"
        assert await shell(box, "ls") == "lib\n"


@pytest.mark.parametrize(
    "rename",
    [
        "os.rename('src', 'lib')",
        "os.replace('/workspace/src/', b'/workspace/lib')",
        "pathlib.Path('src').rename('lib')",
        "os.symlink('/workspace', '/tmp/way'); os.rename('/tmp/way/src', 'lib')",
        "os.rename('workspace/src', 'lib', src_dir_fd=os.open('/', os.O_RDONLY))",
    ],
)
async def test_a_branchs_script_renames_an_inherited_folder_whole(seed, rename):
    async with Sandbox(seed=seed) as box:
        await shell(box, "mkdir src/made; mkfifo src/pipe; chmod 500 src/deep")
        before = await shell(box, LISTING)
        await value(box, "import os, pathlib; log = open('src/log', 'w')")
        async with await box.fork() as branch:
            await value(branch, f"{rename}; log.write('still open'); log.close()")
            assert await shell(branch, "cat lib/log; rm lib/log") == "still open"
            assert await shell(branch, LISTING) == before.replace("src", "lib")


async def test_a_rename_that_does_not_fit_moves_nothing(seed):
    (seed / "src/big").write_bytes(bytes(700_000))
    async with Sandbox(seed=seed, limits=SandboxLimits(disk_bytes=2**20)) as box:
        await box.upload("/tmp/filler", bytes(700_000))
        before = await shell(box, LISTING)
        assert "No space" in (await box.python("import os; os.rename('src', 'lib')")).error.message
        assert await shell(box, LISTING) == before


async def test_signals_do_not_fail_a_rename(box):
    code = """
import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
open('0', 'w').close()
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for n in range(500): os.rename(str(n), str(n + 1))
signal.setitimer(signal.ITIMER_REAL, 0)
os.listdir()"""
    assert await value(box, code) == ["500"]


async def test_a_script_installs_a_wheel_with_its_own_python(seed):
    wheel(seed, "greeter", "1")
    async with Sandbox(seed=seed) as box:
        install = "[sys.executable, '-m', 'pip', 'install', 'greeter-1-py3-none-any.whl']"
        await value(box, f"import subprocess, sys; subprocess.check_call({install})")
        assert await value(box, "import greeter; [greeter.version, sys.prefix]") == ["1", sys.prefix]


async def test_pip_installs_a_wheel_over_an_environment_that_has_no_pip(seed, tmp_path):
    environment = tmp_path / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    [packages] = environment.glob("lib/*/site-packages")
    wheel(tmp_path, "greeter", "1")
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(packages)
    wheel(seed, "greeter", "2")
    async with Sandbox(seed=seed, python=environment) as box:
        await value(box, "1")
        await shell(box, "pip install greeter-2-py3-none-any.whl")
        assert await value(box, "import greeter; greeter.version") == "2"
        assert (
            await shell(box, f"greet; {environment}/bin/python -c 'import greeter; greeter.main()'")
            == "hello 2\n" * 2
        )
        await box.save(tmp_path / "saved")
    async with Sandbox(seed=tmp_path / "saved", python=environment) as box:
        assert await shell(box, "greet") == "hello 2\n"
    assert "'1'" in (packages / "greeter.py").read_text()

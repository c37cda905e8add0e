"""The sandbox suite of langchain-tests."""

import uuid

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from forkpoint.langchain import SandboxBackend

ROOT = f"/tmp/{uuid.uuid4().hex}/"

# langchain-tests 1.1.9 contradicts Deep Agents 0.7's protocol in these, so no backend can satisfy both. The
# tests below check the same cases by the protocol. https://github.com/langchain-ai/langchain/pull/40283
OUTDATED = {
    "test_write_existing_file_fails": "write replaces a file",
    "test_glob": "glob gives absolute paths",
    "test_glob_basic_pattern": "glob gives absolute paths",
    "test_glob_hidden_files_explicitly": "glob gives absolute paths",
    "test_glob_with_character_class": "glob gives absolute paths",
    "test_glob_with_question_mark": "glob gives absolute paths",
    "test_glob_with_directories": "glob gives only files",
}


class TestSandboxBackend(SandboxIntegrationTests):
    @property
    def sandbox_root_dir(self):
        return ROOT

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with SandboxBackend() as backend:
            yield backend

    @pytest.fixture(autouse=True)
    def expect_outdated_tests_to_fail(self, request):
        if rule := OUTDATED.get(request.node.name):
            reason = f"In Deep Agents, {rule}."
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


def test_write_replaces_a_file(backend):
    assert [backend.write(f"{ROOT}f", text).error for text in ("the first", "second")] == [None, None]
    assert backend.execute(f"cat {ROOT}f").output == "second"


def test_glob_gives_the_absolute_paths_of_files(backend):
    backend.execute(
        f"mkdir -p {ROOT}folder && cd {ROOT} && touch x.py file1.txt file3.txt file10.txt .hidden"
    )
    for pattern, names in {
        "*.py": "x.py",
        "*.txt": "file1.txt file10.txt file3.txt",
        ".*": ".hidden",
        "file[1-2].txt": "file1.txt",
        "file?.txt": "file1.txt file3.txt",
        "*": "file1.txt file10.txt file3.txt x.py",
    }.items():
        found = sorted(match["path"] for match in backend.glob(pattern, ROOT).matches)
        assert found == [ROOT + name for name in names.split()]

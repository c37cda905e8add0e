"""The sandbox suite of langchain-tests."""

import uuid

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from forkpoint.langchain import SandboxBackend

ROOT = f"/tmp/{uuid.uuid4().hex}/"


class TestSandboxBackend(SandboxIntegrationTests):
    @property
    def sandbox_root_dir(self):
        return ROOT

    @pytest.fixture(scope="class")
    def sandbox(self):
        with SandboxBackend() as backend:
            yield backend

"""Stored runs replay on the runtime that made them, so a released runtime must never change."""

import hashlib
import json

import pytest

from forkpoint.languages import freeze, registry
from forkpoint.languages.sources import Source, released_folder, sources

# For each released runtime, the start of the hash of the memory that its snapshots are differences from.
HEAPS = {
    "647ab11ae29cc6d3-v1": "ee4e1471a5ceb0d7",
    "647ab11ae29cc6d3-v2": "02d0f3567c3a3687",
    "python-0ab4ec14447dc6a9-v1": "a749b9fa2c30f256",
}
RELEASED = [each for language in registry.LANGUAGES for each in sources(language).values() if each.archive]


def test_no_released_runtime_is_missing():
    assert [source.id for source in RELEASED] == list(HEAPS)


@pytest.mark.parametrize("source", RELEASED, ids=lambda source: source.id)
def test_a_released_runtime_is_what_its_manifest_says(source):
    manifest = json.loads(source.archive.with_suffix(".json").read_text())
    assert freeze.manifest(source) == manifest
    assert manifest["heap"].startswith(HEAPS[source.id])


@pytest.mark.parametrize("language", registry.LANGUAGES)
def test_the_editable_source_is_the_latest_runtime_and_changes_only_under_a_new_id(language):
    editable = Source(language)
    assert editable.id == registry.latest(language)
    assert editable.files == sources(language)[editable.id].files, "Give source/runtime.toml the next id."


def test_freezing_keeps_the_files_and_the_rewriter_and_happens_once(tmp_path):
    editable = Source("javascript")
    frozen = Source("javascript", freeze.freeze(editable, tmp_path))
    assert (frozen.id, frozen.files) == (editable.id, editable.files)
    assert frozen.module("rewrite") is editable.module("rewrite")
    after_an_edit = Source("javascript", frozen.archive)
    after_an_edit._folder = tmp_path
    rewriter = after_an_edit.module("rewrite")
    assert ".zip" in rewriter.__file__
    assert rewriter.rewrite("let a = 1") == editable.module("rewrite").rewrite("let a = 1")
    manifest = json.loads(frozen.archive.with_suffix(".json").read_text())
    assert manifest["files"]["js/bridge.js"] == hashlib.sha256(editable.files["js/bridge.js"]).hexdigest()
    with pytest.raises(SystemExit, match="already released"):
        freeze.freeze(RELEASED[0], released_folder("javascript"))

"""The shell names a script's images and files, and saves them on request."""

import json
from pathlib import Path

from tests.pictures import BLOCK, LABEL, PNG


def test_an_image_is_saved_and_replaces_no_file(job, cli):
    shown = job(f"{json.dumps(BLOCK['data'])};", "--store", "runs.db")
    assert shown.out == f"{LABEL}\n" and "--attachments FOLDER" in shown.err
    Path("image-1.png").write_text("mine")
    for _ in range(2):
        assert "Saved 2-image-1.png" in cli("resume", "job", "--store", "runs.db", "--attachments", ".").err
    assert {path.name: path.read_bytes() for path in Path().glob("*.png")} == {
        "image-1.png": b"mine",
        "2-image-1.png": PNG,
    }

"""How `make run` picks a model's files, and what it says when it cannot have them."""

import hashlib
import os
import subprocess
import sys

import pytest

from image import fetch_model
from image.models import store

pytestmark = pytest.mark.unsanitized

FILES = [
    "README.md",
    "mmproj-PTQ1_0.gguf",
    "m-F16-00002-of-00002.gguf",
    "m-F16-00001-of-00002.gguf",
    "m-PQ2_0.gguf",
    "m-PTQ1_0-mtp.gguf",
    "m-PTQ1_0.gguf",
    "m-Q2_0.gguf",
]


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        ("", ["m-PTQ1_0.gguf"]),
        ("mtp", ["m-PTQ1_0-mtp.gguf"]),
        ("pq2_0", ["m-PQ2_0.gguf"]),
        ("Q2_0", ["m-Q2_0.gguf"]),
        ("F16", ["m-F16-00001-of-00002.gguf", "m-F16-00002-of-00002.gguf"]),
        ("Q4_K", []),
    ],
)
def test_choice_of_file(wanted, chosen):
    assert fetch_model.choose(FILES, wanted) == chosen


def test_a_download_must_have_its_hash(monkeypatch, tmp_path):
    file = tmp_path / "m.gguf"
    file.write_bytes(b"damaged")
    monkeypatch.setattr(store, "hf_hub_download", lambda *_, **__: file)
    assert store.download("a/b", "main", "m.gguf", hashlib.sha256(b"damaged").hexdigest()) == file
    with pytest.raises(SystemExit, match=f"delete {file}"):
        store.download("a/b", "main", "m.gguf", hashlib.sha256(b"whole").hexdigest())


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ("models/absent.gguf", "neither a file nor a hub name"),
        ("/absent", "neither a file nor a hub name"),
        ("owner/name", "cannot be reached"),
    ],
)
def test_one_line_says_why_there_is_no_model(model, complaint):
    command = [sys.executable, "-m", "image.fetch_model", model]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert complaint in done.stderr

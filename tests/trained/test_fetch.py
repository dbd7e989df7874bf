"""How `make run` picks a model's files, and what it says when it cannot have them."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from image import fetch_model

pytestmark = pytest.mark.unsanitized

COMMIT = "0" * 40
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


class Hub(BaseHTTPRequestHandler):
    """One repository, in which each file holds its own name, but Q2_0 was damaged on the way."""

    def do_GET(self):
        name = self.path.rpartition("/")[2]
        if self.path.startswith("/api/models/owner/name"):
            files = [{"rfilename": file, "lfs": lfs_record(file)} for file in FILES]
            body = json.dumps({"id": "owner/name", "sha": COMMIT, "siblings": files})
        elif self.path.startswith("/owner/name/resolve/"):
            body = name.upper() if name == "m-Q2_0.gguf" else name
        else:
            return self.send_error(403)
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", lfs_record(name)["sha256"])
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    do_HEAD = do_GET


def lfs_record(name):
    return {"sha256": hashlib.sha256(name.encode()).hexdigest(), "size": 1, "pointerSize": 1}


@pytest.fixture
def fetch(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": tmp_path}
        yield lambda model: subprocess.run(
            [sys.executable, "-m", "image.fetch_model", model],
            env=settings,
            capture_output=True,
            text=True,
        )
        hub.shutdown()


def test_a_split_model_comes_whole(fetch):
    first = Path(fetch("owner/name:F16").stdout.strip())
    assert first.name == "m-F16-00001-of-00002.gguf"
    assert sorted(part.read_text() for part in first.parent.iterdir()) == sorted(FILES[2:4])


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ("models/absent.gguf", "neither a file nor a hub name"),
        ("owner/private", "the hub answered 403"),
        ("owner/name:Q4_K", "no GGUF file with Q4_K"),
        ("owner/name:Q2_0", "has the SHA-256"),
    ],
)
def test_one_line_says_why_there_is_no_model(fetch, model, complaint):
    done = fetch(model)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert complaint in done.stderr

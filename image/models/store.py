"""Where models are kept: downloads in the hub's own cache, files made from them in Trivet's."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download

CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("TRIVET_CACHE") or CACHE_HOME / "trivet")


def download(repository: str, revision: str, name: str, sha256: str) -> Path:
    """A file from the hub, which shows progress and resumes. It must have this hash."""
    path = Path(hf_hub_download(repository, name, revision=revision))
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != sha256:
        sys.exit(f"{name} has the SHA-256 {found}, not {sha256}: delete {path.resolve()} and retry")
    return path


def made(name: str, recipe: str, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` writes once, and anew after its source file or this folder changes."""
    sources = sorted({Path(recipe), *Path(__file__).parent.glob("*.py")})
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    folder = CACHE / "models" / f"{name}-{digest[:12]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"  MAKE   {folder}", file=sys.stderr)
            part = folder.with_suffix(".part")
            shutil.rmtree(part, ignore_errors=True)
            part.mkdir()
            fill(part)
            part.rename(folder)
    return folder

import subprocess

import numpy as np
import pytest

from tests.model.oracle import IDS


@pytest.fixture
def run_score(trivet_on, tmp_path):
    """Runs `trivet score` on token ids, and gives the finished process."""

    def run(model, device="reference", *flags, ids=IDS):
        (tmp_path / "ids").write_text(" ".join(map(str, ids)))
        files = ["--ids", tmp_path / "ids", "--logits", tmp_path / "logits"]
        command = [*trivet_on(device), "score", model, "--device", device, *files, *flags]
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )

    return run


@pytest.fixture
def logits(run_score, tmp_path):
    """The same, but it must succeed, and gives a row of logits for each id."""

    def score(*arguments, ids=IDS):
        process = run_score(*arguments, ids=ids)
        assert process.returncode == 0, process.stderr
        return np.fromfile(tmp_path / "logits", "<f4").reshape(len(ids), -1)

    return score

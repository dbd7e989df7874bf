"""`trivet tune` on lavapipe, and what the next start makes of the profile that it stores."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.fault.rig import TINY, spoil_order

pytestmark = pytest.mark.gpu

IDS = range(3, 15)
MODEL = TINY.with_name("qwen3-yarn-tied.Q2_0.gguf")

# Each with what the warning must say.
DAMAGES = [
    (lambda text: text.replace("shaders ", "shaders 0"), "tuned for another"),
    (lambda text: text[: text.index("[tuned]")], "cut short"),
    (lambda text: text[: text.index("[attention]")], "has no rule"),
    (lambda text: text.replace("rows", "r\x1bws", 1), "'r?ws' means nothing"),
]


def logits(machine, batch=4):
    """Those of a few tokens, and the log."""
    ids, out = machine.folder / "ids", machine.folder / "logits"
    ids.write_text(" ".join(map(str, IDS)))
    result = machine.run("score", MODEL, "--ids", ids, "--logits", out, "--batch", batch)
    assert result.returncode == 0, result.stderr
    return np.fromfile(out, "<f4"), result.stderr


def tune_and_check(machine, seconds):
    """Returns the report and the untuned logits, once the next start has given right ones."""
    before, _ = logits(machine)
    result = machine.run("tune", MODEL, "--seconds", seconds, "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    after, log = logits(machine)
    assert f"using the tuned profile {report['profile']}" in log
    # Other slices or f16 attention round differently, and 8-bit activations then do too.
    assert np.linalg.norm(after - before) < 0.05 * np.linalg.norm(before)
    assert logits(machine, batch=1)[0].tobytes() == after.tobytes()
    return report, before


def test_a_stored_profile_is_used_unless_it_is_stale_or_damaged(machine):
    # A kernel that does nothing is also the fastest, so only its check can drop it.
    machine.put("spoil", spoil_order("masked_sad", "PACKING", 2, 2))
    report, before = tune_and_check(machine, 1)
    path = Path(report["profile"])
    text = path.read_text()
    assert report["dropped"] == 1
    assert "[ternary]\n" in text
    assert "trits yes" not in text

    for damage, cause in DAMAGES:
        path.write_text(damage(text))
        after, log = logits(machine)
        (warning,) = [line for line in log.splitlines() if f"ignoring {path}" in line]
        assert cause in warning
        assert "trivet tune" in warning
        assert after.tobytes() == before.tobytes()


@pytest.mark.long
def test_tilings_that_miscompute_are_dropped(machine):
    machine.put("spoil", spoil_order("masked_sad", "OWN_ROWS", 2, 128))
    report, _ = tune_and_check(machine, 90)
    assert report["dropped"] >= 1
    verdicts = machine.run("selftest", MODEL).stdout
    assert "PASS kernels" in verdicts
    assert "WARN kernels" not in verdicts

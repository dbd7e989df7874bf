"""The executors against llama.cpp's logits for the models in tests/data/tiny."""

import struct

import numpy as np
import pytest

from tests.model.oracle import FAST_BOUND, is_close, typical_error

GROUPED = "qwen35-had1-mtp.PQ2_0"
ONE_OF_EACH = [GROUPED, "qwen35-had2-tied.PQ2_0", "qwen3-yarn-tied.Q2_0"]
REPACKED = ["qwen35-had1-mtp.PTQ1_0", "qwen35-had1-mtp.Q2_0"]
MIXTURES = [
    *["gpt-oss.MXFP4", "maple.TQ1_0", "maple.TQ2_0", "olmoe.Q2_0"],
    *["qwen3moe.Q2_0", "qwen35moe.Q2_0", "qwen3next.Q2_0"],
]
ROUTED_BOUND = 0.1


def expected(data, name):
    return np.fromfile(data / f"tiny/{name.split('.')[0]}.logits.f32", "<f4").reshape(24, -1)


@pytest.mark.parametrize("name", ONE_OF_EACH + REPACKED)
@pytest.mark.parametrize("device", ["reference", "cpu", "gpu"])
def test_logits_are_llama_cpps(logits, data, device, name):
    assert is_close(device, logits(data / f"tiny/{name}.gguf", device), expected(data, name))


@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.parametrize("device", ["reference", "cpu", "gpu"])
def test_routed_logits_are_llama_cpps(logits, data, device, name):
    ours, theirs = logits(data / f"tiny/{name}.gguf", device), expected(data, name)
    print(f"{name} on {device}: typical error {typical_error(ours, theirs):.2g}")
    assert typical_error(ours, theirs) <= ROUTED_BOUND
    assert device != "reference" or is_close(device, ours, theirs)


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_batch_changes_no_byte(logits, data, device, name):
    path = data / f"tiny/{name}.gguf"
    assert (
        len({logits(path, device, "--batch", size).tobytes() for size in ("1", "3", "8", "24")})
        == 1
    )


def test_packing_and_threads_change_no_byte_on_the_cpu(logits, data):
    results = {
        logits(data / f"tiny/{name}.gguf", "cpu", "--threads", threads).tobytes()
        for name, threads in zip([GROUPED, *REPACKED], ["1", "2", "7"], strict=True)
    }
    assert len(results) == 1


def after_key(file, key):
    """Where the value starts, past its type."""
    return file.index(key.encode()) + len(key) + 4


def leave_heads_in_place(file):
    file[after_key(file, "prism.hadamard.gdn_v_grouped")] = False


def lose_one_sign(file):
    first_minus = file.index(struct.pack("<i", -1), after_key(file, "prism.hadamard.sign_values"))
    struct.pack_into("<i", file, first_minus, 1)


@pytest.mark.parametrize("mistake", [leave_heads_in_place, lose_one_sign])
def test_the_fast_bound_catches(logits, data, tmp_path, mistake):
    file = bytearray((data / f"tiny/{GROUPED}.gguf").read_bytes())
    mistake(file)
    (tmp_path / "wrong.gguf").write_bytes(file)
    errors = logits(tmp_path / "wrong.gguf", "cpu") - expected(data, GROUPED)
    assert np.sqrt(np.mean(errors**2)) > 5 * FAST_BOUND


@pytest.mark.parametrize(
    ("name", "key", "change"),
    [
        ("qwen3next.Q2_0", "expert_used_count", 1),
        ("olmoe.Q2_0", "expert_used_count", -1),
        ("gpt-oss.MXFP4", "attention.sliding_window", 1),
        ("maple.TQ2_0", "attention.sliding_window", -1),
    ],
)
def test_the_routed_bound_catches_an_error_of_one(logits, data, tmp_path, name, key, change):
    file = bytearray((data / f"tiny/{name}.gguf").read_bytes())
    file[after_key(file, key)] += change
    (tmp_path / "wrong.gguf").write_bytes(file)
    error = typical_error(logits(tmp_path / "wrong.gguf", "cpu"), expected(data, name))
    print(f"{name}, {key}: {error:.2g}")
    assert error > ROUTED_BOUND

"""The executors against numpy, on what the tiny models leave out."""

import gguf
import numpy as np
import pytest

from tests.model.oracle import BLOCK_TYPES, BLOCKS, FAST_BOUND, IDS, Model, is_close, typical_error

EVERY_TYPE = {
    "token_embd": "Q1_0",
    "attn_q": "TQ1_0",
    "attn_k": "F16",
    "attn_v": "Q2_0",
    "attn_output": "TQ2_0",
    "ffn_gate": "Q8_0",
    "ffn_up": "BF16",
    "output": "F32",
}
# Between them, these meet every kernel. The software GPU is too slow for all the cases.
WIDE_RANGING = {
    "every type": lambda: Model("llama", hadamard=1, kinds=EVERY_TYPE, unrotated=["attn_v"]),
    "half a block": lambda: Model("qwen3", "Q2_0", width=192, head=96, heads=6),
    "narrow vectors": lambda: Model("llama", "F16", width=72, head=40, heads=10),
    "small delta heads": lambda: Model("qwen35", hadamard=1, block=32, head=256),
}
# Where every expert is used, rounding cannot tip a router, and the usual bounds hold.
EXPERT_TYPES = {"ffn_gate_up_exps": "IQ2_XS", "ffn_down_exps": "Q6_K", "attn_qkv": "Q5_K"}
MIXTURES = {
    "Mixtral, fused": lambda: Model(kind="Q4_K", kinds=EXPERT_TYPES, experts=(3, 3), fused=True),
    "shared expert, rotated": lambda: Model("qwen35moe", hadamard=1, experts=(3, 3)),
    "window, clamps": lambda: Model("maple", "MXFP4", width=96, experts=(2, 2), window=9),
}
CASES = {
    **WIDE_RANGING,
    **MIXTURES,
    **{
        kind: lambda kind=kind: Model(kind=kind)
        for kind in [*BLOCKS, *BLOCK_TYPES, "F32", "F16", "BF16"]
    },
    "llama, Hadamard 1": lambda: Model("llama", hadamard=1),
    "llama, Hadamard 2": lambda: Model("llama", "TQ2_0", hadamard=2, block=256),
    "qwen3, Hadamard 1": lambda: Model("qwen3", "Q2_0", hadamard=1),
    "qwen3, Hadamard 2": lambda: Model("qwen3", "Q1_0", hadamard=2, block=8),
    "qwen35, not rotated": lambda: Model("qwen35", delta_head=128),
    "no signs": lambda: Model(hadamard=1, signed=False),
    "linear rope": lambda: Model(stretch="linear"),
    "rope table": lambda: Model(stretch="table"),
}
HOSTS = [("reference",), ("cpu",), ("cpu", "--gpu-without", "dot")]  # the last: AVX2 alone


@pytest.mark.parametrize("case", CASES)
def test_host_logits_are_numpys(logits, tmp_path, case):
    model = CASES[case]()
    path, expected = model.write(tmp_path / "model.gguf"), model.logits(IDS)
    for host in HOSTS:
        assert is_close(host[0], logits(path, *host), expected), host


@pytest.mark.parametrize(
    "case",
    [
        *WIDE_RANGING,
        "qwen3, Hadamard 2",
        "qwen35, not rotated",
        *(pytest.param(case, marks=pytest.mark.long) for case in MIXTURES),
    ],
)
@pytest.mark.parametrize("device", ["gpu"])
def test_gpu_logits_are_numpys(logits, tmp_path, device, case):
    model = CASES[case]()
    assert is_close(device, logits(model.write(tmp_path / "model.gguf"), device), model.logits(IDS))


@pytest.mark.parametrize("host", HOSTS[1:])
def test_the_batch_changes_no_byte_of_any_type(logits, tmp_path, host):
    path = CASES["every type"]().write(tmp_path / "model.gguf")
    assert len({logits(path, *host, "--batch", size).tobytes() for size in ("1", "5", "24")}) == 1


@pytest.mark.parametrize("experts", [(64, 8), (512, 10)])
def test_many_experts_in_any_batch(logits, tmp_path, experts):
    model = Model("qwen3moe", "Q4_0", width=32, head=16, experts=experts)
    path, expected = model.write(tmp_path / "model.gguf"), model.logits(IDS)
    assert is_close("reference", logits(path), expected)
    for host in HOSTS[1:]:
        first = logits(path, *host)
        assert typical_error(first, expected) <= FAST_BOUND
        assert first.tobytes() == logits(path, *host, "--batch", "5", "--threads", "3").tobytes()


@pytest.mark.parametrize("case", ["narrow vectors", "small delta heads", "window, clamps"])
def test_three_pages_in_any_chunks(logits, tmp_path, case):
    model, ids = CASES[case](), np.random.default_rng(1).integers(0, 267, 270)
    path, expected = model.write(tmp_path / "model.gguf"), model.logits(ids)
    for host in HOSTS:
        first = logits(path, *host, "--batch", "101", ids=ids)
        assert is_close(host[0], first[-20:], expected[-20:]), host
        if host[0] == "cpu":
            assert first.tobytes() == logits(path, *host, "--batch", "1", ids=ids).tobytes(), host


@pytest.mark.parametrize("bare_first_part", [False, True])
def test_a_split_model_opens_by_any_part(logits, run_score, tmp_path, bare_first_part):
    model = Model(kind="F16", width=64, head=16)
    writer = gguf.GGUFWriter(
        tmp_path / "model.gguf", "llama", split_max_tensors=8, small_first_shard=bare_first_part
    )
    for key, value in model.keys.items():
        if key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in model.tensors.items():
        writer.add_tensor(name, tensor.parts[0])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    parts = sorted(tmp_path.glob("model-*.gguf"))
    assert len(parts) == 3 + bare_first_part
    for part in parts:
        assert is_close("reference", logits(part), model.logits(IDS))

    parts[2].write_bytes(parts[1].read_bytes())
    assert "split.no" in run_score(parts[0]).stderr
    parts[1].rename(tmp_path / "renamed.gguf")
    assert f"{parts[1].name}: No such file" in run_score(parts[0]).stderr
    assert "rename it to end in -00002-of-" in run_score(tmp_path / "renamed.gguf").stderr

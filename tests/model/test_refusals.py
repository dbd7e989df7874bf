"""A bad file gets one line, with the cause and a remedy."""

import os
import struct
from dataclasses import replace

import numpy as np
import pytest

from image.models.gguf_file import dense
from tests.model.oracle import IDS, Model, is_close, random_matrix

ABSENT = None
UP = "blk.1.ffn_up.weight"


@pytest.fixture
def model():
    return Model("qwen35", "Q2_0", width=64, head=32, hadamard=1, block=64)


@pytest.fixture
def refusal(run_score):
    def line(path):
        process = run_score(path)
        assert process.returncode == 1, process.stderr
        (text,) = process.stderr.splitlines()
        assert "; " in text, "there is no remedy"
        assert text.isprintable()
        return text

    return line


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("general.architecture", "gemma3"),
        ("general.architecture", "\x1b[2J\nllama"),
        ("general.architecture", ABSENT),
        ("general.alignment", 0),
        ("tokenizer.ggml.tokens", ["too", "few"]),
        ("qwen35.block_count", 0),
        ("qwen35.block_count", 4_000_000_000),
        ("qwen35.embedding_length", ABSENT),
        ("qwen35.embedding_length", "wide"),
        ("qwen35.expert_count", 8),
        ("qwen35.final_logit_softcapping", 30.0),
        ("qwen35.nextn_predict_layers", 2),
        ("qwen35.attention.causal", False),
        ("qwen35.attention.head_count", [4, 4]),
        ("qwen35.attention.head_count_kv", 3),
        ("qwen35.attention.key_length", 512),
        ("qwen35.attention.key_length", 36),
        ("qwen35.attention.layer_norm_rms_epsilon", float("nan")),
        ("qwen35.attention.layer_norm_rms_epsilon", -1.0),
        ("qwen35.attention.recurrent_layers", [1]),
        ("qwen35.attention.sliding_window", 128),
        ("qwen35.rope.dimension_count", 34),
        ("qwen35.rope.dimension_count", 7),
        ("qwen35.rope.freq_base", float("inf")),
        ("qwen35.rope.scaling.factor", 1e-30),
        ("qwen35.rope.scaling.type", "longrope"),
        ("qwen35.ssm.conv_kernel", 3),
        ("qwen35.ssm.group_count", 3),
        ("qwen35.ssm.inner_size", 256),
        ("qwen35.ssm.state_size", 48),
        ("prism.hadamard.axis", "output"),
        ("prism.hadamard.block_size", 48),
        ("prism.hadamard.block_size", 128),
        ("prism.hadamard.block_size", 8192),
        ("prism.hadamard.inverse_weight_names", [UP]),
        ("prism.hadamard.sign_mode", "seeded"),
        ("prism.hadamard.sign_values", [0] * 512),
        ("prism.hadamard.sign_widths", [64, 128]),
        ("prism.hadamard.sign_widths", [64, 448]),
        ("prism.hadamard.tied_output", True),
        ("prism.hadamard.transform", "fourier"),
        ("prism.hadamard.version", 3),
        ("prism.hadamard.version", ABSENT),
        ("prism.hadamard.weight_names", ["blk.9.attn_q.weight"]),
        ("prism.hadamard.weight_names", ["output_norm.weight"]),
    ],
    ids=lambda each: repr(each)[:48],
)
def test_a_bad_key_is_named(model, refusal, tmp_path, key, value):
    model.keys[key] = value
    if value is ABSENT:
        del model.keys[key]
    assert key in refusal(model.write(tmp_path / "model.gguf"))


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (
            UP,
            lambda tensor: replace(tensor, kind=19),
            "(IQ1_S), which is not supported; use one of F32",
        ),
        (UP, lambda tensor: replace(tensor, kind=9999), "type 9999"),
        (UP, lambda tensor: replace(tensor, kind=1), "cut off"),
        (UP, lambda tensor: replace(tensor, kind=35), "whole blocks"),
        (UP, lambda tensor: replace(tensor, shape=(64, 320)), "320 x 64"),
        (UP, lambda tensor: replace(tensor, shape=(2**63, 2**63)), "but the keys"),
        (UP, lambda tensor: replace(tensor, shape=(2, 320, 64)), "but the keys"),
        ("token_embd.weight", lambda tensor: replace(tensor, shape=(2**21, 64)), "limits"),
        ("output_norm.weight", lambda tensor: replace(tensor, kind=1), "F16 needs"),
        ("output_norm.weight", lambda _: dense(np.full(64, np.nan)), "not finite"),
        ("blk.0.ssm_a", lambda _: dense(np.ones(4)), "positive"),
        ("blk.0.ssm_dt.bias", lambda _: ABSENT, "missing"),
        ("blk.1.attn_q.bias", lambda _: dense(np.ones(256)), "not supported"),
    ],
)
def test_a_bad_tensor_is_named(model, refusal, tmp_path, name, change, cause):
    model.tensors[name] = change(model.tensors.get(name))
    if model.tensors[name] is ABSENT:
        del model.tensors[name]
    line = refusal(model.write(tmp_path / "model.gguf"))
    assert name in line
    assert cause in line


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("general.architecture", "gemma3", "use one of qwen35, qwen35moe, qwen3next, qwen3, "),
        ("maple.expert_count", 513, "expert_count"),
        ("maple.expert_count", 4, "ffn_gate_inp.weight is 64 x 3"),
        ("maple.expert_used_count", 4, "expert_used_count"),
        ("maple.expert_feed_forward_length", 48, "not a multiple of 32"),
        ("maple.expert_gating_func", 2, "expert_gating_func"),
        ("maple.expert_weights_scale", 2.5, "expert_weights_scale"),
        ("maple.rope.freq_base_swa", 100.0, "freq_base_swa"),
        ("maple.attention.sliding_window_pattern", [True], "fewer than 2 entries"),
        ("maple.swiglu_clamp_exp", [1.0, float("nan")], "not a finite number"),
    ],
)
def test_a_bad_key_of_experts(refusal, tmp_path, key, value, cause):
    model = Model("maple", "Q4_0", width=64, head=16, experts=(3, 2), window=8)
    model.keys[key] = value
    assert cause in refusal(model.write(tmp_path / "model.gguf"))


def test_both_layouts_of_type_42_in_one_file(refusal, tmp_path):
    model = Model(kind="Q2_0")
    model.tensors[UP], _ = random_matrix(model.random, *model.tensors[UP].shape, "legacy Q2_0")
    assert f"{UP} has the size of Q2_0 in blocks of 128" in refusal(model.write(tmp_path / "m"))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda _: b"", "empty"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "not a GGUF file"),
        (lambda file: file[:4] + struct.pack(">I", 3) + file[8:], "little-endian"),
        (lambda file: file[:8] + struct.pack("<Q", 2**60) + file[16:], "limits"),
        (lambda file: file[:60], "general.architecture runs past the end"),
        (lambda file: file[: len(file) // 2], "ends before tensor blk."),
        (lambda file: file[:-100], "output.weight is cut off"),
        (
            lambda file: file.replace(b"blk.1.attn_k.w", b"blk.1.attn_v.w"),
            "attn_v.weight occurs twice",
        ),
        (
            lambda file: file.replace(b"ssm.inner_size", b"ssm.state_size"),
            "state_size occurs twice",
        ),
    ],
)
def test_a_damaged_file(model, refusal, tmp_path, damage, cause):
    path = model.write(tmp_path / "model.gguf")
    path.write_bytes(damage(path.read_bytes()))
    assert cause in refusal(path)


def test_what_is_no_file(refusal, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "absent.gguf")


def test_harmless_extras_are_accepted(model, logits, tmp_path):
    model.keys |= {"qwen35.expert_count": 0, "qwen35.logit_scale": 1.0, "someones.note": "hello"}
    path = model.write(tmp_path / "model.gguf")
    path.write_bytes(path.read_bytes() + bytes(4096))
    assert is_close("reference", logits(path), model.logits(IDS))

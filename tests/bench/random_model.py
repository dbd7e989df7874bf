"""Writes a model of random weights in a real model's shape and mix of types.

Weights have zero mean and deviation 1/sqrt(inputs), less into the residual stream, so activations
stay near 1. Matrices are cut from rings of random blocks, so the work is mere copying.
"""

import argparse
import itertools
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from image.models import gguf_file
from image.models.gguf_file import Tensor, Type, Value, dense, prefixed

from .random_blocks import RING_BLOCKS, block_weights, ring
from .shapes import SHAPES, Shape

DELTA_HEAD, DELTA_KEY_HEADS, CONVOLUTION, ATTENTION_INTERVAL = 128, 16, 4, 4
TERNARY_TYPES = ["PQ2_0", "PTQ1_0", "Q2_0"]
UNMERGED_TOKENS = 276  # control tokens and padding
SKEW = 0.5  # the deviation of the logarithm of a skewed router's row lengths


class Weights:
    """`kind` is the type of every matrix that the shape's mix leaves open."""

    def __init__(self, shape: Shape, kind: Type, *, skewed: bool = False) -> None:
        self.shape, self.kind, self.skewed = shape, kind, skewed
        self.random = np.random.default_rng(1)
        self.tensors: dict[str, Tensor] = {}
        self.scope, self.finer = "", False

    def normal(self, *shape: int) -> np.ndarray:
        values = self.random.standard_normal(shape, np.float32)
        values *= shape[-1] ** -0.5
        return values

    def add(self, name: str, values: np.ndarray, kind: Type = Type.F32) -> None:
        self.tensors[self.scope + name] = dense(values, kind)

    def uniform(self, name: str, size: int, low: float = 0.8, high: float = 1.2) -> None:
        self.add(name, self.random.uniform(low, high, size))

    def bias(self, name: str, *shape: int) -> None:
        if self.shape.architecture == "gpt-oss" and self.scope:
            self.add(f"{name}.bias", self.random.uniform(-0.02, 0.02, shape))

    def matrix(self, name: str, *shape: int, gain: float = 1) -> None:
        self.bias(name, *shape[:-1])
        kinds = self.shape.mix.get(name, self.shape.mix.get("", self.kind))
        kind = kinds[self.finer] if isinstance(kinds, tuple) else kinds
        if kind in (Type.F32, Type.BF16):
            self.add(f"{name}.weight", self.normal(*shape), kind)
            return
        blocks = ring(kind, gain / shape[-1] ** 0.5)
        start = int(self.random.integers(RING_BLOCKS))
        left, parts = math.prod(shape) // block_weights(kind), []
        while left:
            parts.append(blocks[start : start + left])
            start, left = 0, left - len(parts[-1])
        self.tensors[f"{self.scope}{name}.weight"] = Tensor(shape, kind, parts)

    def to_residual(self, name: str, inputs: int, *experts: int) -> None:
        # Routing stays even only while a row's own token outweighs what attention mixes in.
        gain = 0.15 if self.shape.experts[0] else 0.5
        self.matrix(name, *experts, self.shape.width, inputs, gain=gain)

    def attention(self) -> None:
        shape = self.shape
        queries, keys = shape.head * shape.heads, shape.head * shape.kv_heads
        self.matrix("attn_q", queries * (2 if shape.value_heads else 1), shape.width)
        self.matrix("attn_k", keys, shape.width)
        self.matrix("attn_v", keys, shape.width)
        if shape.architecture == "gpt-oss":
            self.uniform("attn_sinks.weight", shape.heads)
        else:
            whole = shape.architecture == "olmoe"
            self.uniform("attn_q_norm.weight", queries if whole else shape.head)
            self.uniform("attn_k_norm.weight", keys if whole else shape.head)
        self.to_residual("attn_output", queries)

    def delta_net(self) -> None:
        width, heads = self.shape.width, self.shape.value_heads
        channels = DELTA_HEAD * (2 * DELTA_KEY_HEADS + heads)
        self.matrix("attn_qkv", channels, width)
        self.matrix("attn_gate", DELTA_HEAD * heads, width)
        if self.shape.architecture == "qwen3next":
            self.matrix("ssm_ba", 2 * heads, width)
        else:
            self.matrix("ssm_alpha", heads, width)
            self.matrix("ssm_beta", heads, width)
        self.add("ssm_conv1d.weight", self.normal(channels, CONVOLUTION))
        self.uniform("ssm_a", heads, -1, -0.05)
        self.uniform("ssm_dt.bias", heads, -3, 0)
        self.uniform("ssm_norm.weight", DELTA_HEAD)
        self.to_residual("ssm_out", DELTA_HEAD * heads)

    def feed_forward(self, suffix: str, *experts: int) -> None:
        self.matrix(f"ffn_gate{suffix}", *experts, self.shape.ffn, self.shape.width)
        self.matrix(f"ffn_up{suffix}", *experts, self.shape.ffn, self.shape.width)
        self.to_residual(f"ffn_down{suffix}", self.shape.ffn, *experts)

    def experts(self, count: int) -> None:
        # An expert with a longer row is among the largest logits more often.
        lengths = np.exp(self.random.normal(0, SKEW * self.skewed, (count, 1)))
        self.add("ffn_gate_inp.weight", self.normal(count, self.shape.width) * lengths)
        self.bias("ffn_gate_inp", count)
        self.feed_forward("_exps", count)
        if self.shape.value_heads:
            self.add("ffn_gate_inp_shexp.weight", self.normal(self.shape.width))
            self.feed_forward("_shexp")

    def layer(self, index: int) -> None:
        shape, eighth = self.shape, self.shape.layers // 8
        self.scope = f"blk.{index}."
        # The layers to which llama.cpp's Q4_K_M recipe gives more bits.
        self.finer = not eighth <= index < 7 * eighth or (index - eighth) % 3 == 2
        self.uniform("attn_norm.weight", shape.width)
        if shape.value_heads and (index + 1) % ATTENTION_INTERVAL:
            self.delta_net()
        else:
            self.attention()
        renamed = shape.value_heads or shape.architecture == "gpt-oss"
        self.uniform("post_attention_norm.weight" if renamed else "ffn_norm.weight", shape.width)
        if shape.experts[0]:
            self.experts(shape.experts[0])
        else:
            self.feed_forward("")

    def model(self) -> dict[str, Tensor]:
        shape = self.shape
        gain = shape.width**0.5 if shape.experts[0] else 1
        self.matrix("token_embd", shape.vocabulary, shape.width, gain=gain)
        self.uniform("output_norm.weight", shape.width)
        if not shape.tied:
            self.matrix("output", shape.vocabulary, shape.width)
        for index in range(shape.layers):
            self.layer(index)
        return self.tensors


def architecture_keys(shape: Shape) -> dict[str, Value]:
    keys: dict[str, Value] = {
        "block_count": shape.layers,
        "context_length": 262144,
        "embedding_length": shape.width,
        "feed_forward_length": shape.ffn,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head,
        "attention.value_length": shape.head,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e7,
    }
    if shape.value_heads:
        keys |= {
            "full_attention_interval": ATTENTION_INTERVAL,
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": CONVOLUTION,
            "ssm.state_size": DELTA_HEAD,
            "ssm.group_count": DELTA_KEY_HEADS,
            "ssm.time_step_rank": shape.value_heads,
            "ssm.inner_size": DELTA_HEAD * shape.value_heads,
        }
    if shape.experts[0]:
        keys["expert_count"], keys["expert_used_count"] = shape.experts
        keys["expert_feed_forward_length"] = shape.ffn
        keys["expert_shared_feed_forward_length"] = shape.ffn if shape.value_heads else 0
    if shape.architecture == "maple":
        keys["attention.sliding_window_pattern"] = [at % 4 != 3 for at in range(shape.layers)]
        keys["swiglu_clamp_exp"] = [7.0] * shape.layers
    keys |= shape.keys
    return {"general.architecture": shape.architecture} | prefixed(shape.architecture, keys)


def vocabulary_keys(size: int) -> dict[str, Value]:
    """A working byte-level BPE of the real size: each byte, each pair, then triples."""
    stand_ins = itertools.count(256)
    hidden = {*range(33), *range(127, 161), 173}
    letters = [chr(next(stand_ins) if byte in hidden else byte) for byte in range(256)]
    tokens, first_control = list(letters), size - UNMERGED_TOKENS
    for at in range(first_control - 256):
        tokens.append(tokens[at // 256] + letters[at % 256])
    control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    padding = [f"[PAD{token}]" for token in range(first_control + len(control), size)]
    keys: dict[str, Value] = {
        "model": "gpt2",
        "pre": "qwen35",
        "tokens": tokens + control + padding,
        "token_type": [1] * len(tokens) + [3] * len(control) + [5] * len(padding),
        "merges": [f"{token[:-1]} {token[-1]}" for token in tokens[256:]],
        "bos_token_id": first_control,
        "eos_token_id": first_control + 2,
        "add_bos_token": False,
    }
    return prefixed("tokenizer.ggml", keys)


def rotation_keys(shape: Shape, tensors: dict[str, Tensor], kind: Type) -> dict[str, Value]:
    embedding = "token_embd.weight"
    names = [name for name, tensor in tensors.items() if tensor.kind == kind and name != embedding]
    random = np.random.default_rng(2)
    widths = sorted({tensors[name].shape[1] for name in names})
    signs = [random.choice([-1, 1], width) for width in widths]
    return gguf_file.hadamard_keys(shape.hadamard_block, signs, names, tied=shape.tied) | {
        "prism.hadamard.inverse_weight_names": [embedding],
        "prism.hadamard.gdn_v_grouped": shape.value_heads > DELTA_KEY_HEADS,
    }


def write(
    path: Path,
    size: str | Shape,
    kind: Type = Type.PQ2_0,
    *,
    rotated: bool = True,
    skewed: bool = False,
    layers: int | None = None,
    hollow: bool = False,
) -> None:
    """`kind` and `rotated` concern the Bonsai shapes, and `skewed` those with experts."""
    shape = SHAPES[size] if isinstance(size, str) else size
    shape = replace(shape, layers=layers or shape.layers)
    tensors = Weights(shape, kind, skewed=skewed).model()
    keys = architecture_keys(shape) | vocabulary_keys(shape.vocabulary)
    keys["general.name"] = f"Random weights in the shape of {shape.title}"
    if rotated and shape.hadamard_block:
        keys |= rotation_keys(shape, tensors, kind)
    gguf_file.write(path, keys, tensors, hollow=hollow)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SHAPES)
    parser.add_argument("path", type=Path)
    parser.add_argument("--type", type=str.upper, choices=TERNARY_TYPES, default="PQ2_0")
    parser.add_argument("--unrotated", action="store_true", help="leave out the Hadamard keys")
    parser.add_argument("--layers", type=int, help="keep only this many; each fourth is attention")
    parser.add_argument("--skewed", action="store_true", help="let routers favour some experts")
    parser.add_argument("--hollow", action="store_true", help="a sparse file, its weights all zero")
    given = parser.parse_args()
    options = {"rotated": not given.unrotated, "skewed": given.skewed, "hollow": given.hollow}
    write(given.path, given.size, Type[given.type], layers=given.layers, **options)


if __name__ == "__main__":
    main()

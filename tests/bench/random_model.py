"""Writes a model of random weights in the real shape of a Ternary Bonsai 2.

Every type gets the same trits and scales. Weights have zero mean and deviation 1/sqrt(inputs), less
into the residual stream, so activations stay near 1. Matrices are cut from one ring of random
blocks, which makes the work no more than copying.
"""

import argparse
import itertools
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from image.models import gguf_file
from image.models.gguf_file import GROUP, Tensor, Type, Value, dense, prefixed

VOCABULARY, FIRST_CONTROL = 248320, 248044
HEAD, DELTA_HEAD, DELTA_KEY_HEADS, CONVOLUTION, ATTENTION_INTERVAL = 256, 128, 16, 4, 4
RING_BLOCKS = 262147  # a prime above any row count, so no two rows of a matrix are the same
TERNARY_TYPES = ["PQ2_0", "PTQ1_0", "Q2_0"]


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int
    value_heads: int  # of the delta net
    hadamard_block: int
    tied: bool
    gate_type: Type  # of the delta net's two small matrices


SHAPES = {
    "27B": Shape(64, 5120, 17408, 24, 4, 48, 1024, False, Type.BF16),
    "9B": Shape(32, 4096, 12288, 16, 4, 32, 4096, False, Type.F32),
    "4B": Shape(32, 2560, 9216, 16, 4, 32, 512, True, Type.F32),
    "2B": Shape(24, 2048, 6144, 8, 2, 16, 512, True, Type.F32),
}


@cache
def ring(kind: Type, deviation: float) -> np.ndarray:
    if deviation == 1:
        random = np.random.default_rng(0)
        trits = random.integers(-1, 2, (RING_BLOCKS, GROUP), np.int8)
        scales = random.uniform(0.75, 1.25, (RING_BLOCKS, 1)) * 1.5**0.5
        return gguf_file.ternary_blocks(trits, scales.astype(np.float16), kind)
    blocks = ring(kind, 1).copy()
    scale_places = {Type.PQ2_0: [0], Type.Q2_0: [0, 9], Type.PTQ1_0: [13]}[kind]
    blocks.view(np.float16)[:, scale_places] *= np.float16(deviation)
    return blocks


class Weights:
    def __init__(self, shape: Shape, kind: Type) -> None:
        self.shape, self.kind = shape, kind
        self.random = np.random.default_rng(1)

    def ternary(self, rows: int, inputs: int, gain: float = 1) -> Tensor:
        blocks = ring(self.kind, gain / inputs**0.5)
        start, left = int(self.random.integers(RING_BLOCKS)), rows * inputs // GROUP
        parts = []
        while left:
            parts.append(blocks[start : start + left])
            start, left = 0, left - len(parts[-1])
        return Tensor((rows, inputs), self.kind, parts)

    def to_residual(self, inputs: int) -> Tensor:
        return self.ternary(self.shape.width, inputs, 0.5)

    def normal(self, rows: int, inputs: int, kind: Type = Type.F32) -> Tensor:
        return dense(self.random.standard_normal((rows, inputs), np.float32) / inputs**0.5, kind)

    def uniform(self, size: int, low: float = 0.8, high: float = 1.2) -> Tensor:
        return dense(self.random.uniform(low, high, size))

    def attention(self) -> dict[str, Tensor]:
        shape = self.shape
        return {
            "attn_q.weight": self.ternary(2 * HEAD * shape.heads, shape.width),
            "attn_k.weight": self.ternary(HEAD * shape.kv_heads, shape.width),
            "attn_v.weight": self.ternary(HEAD * shape.kv_heads, shape.width),
            "attn_q_norm.weight": self.uniform(HEAD),
            "attn_k_norm.weight": self.uniform(HEAD),
            "attn_output.weight": self.to_residual(HEAD * shape.heads),
        }

    def delta_net(self) -> dict[str, Tensor]:
        width, heads = self.shape.width, self.shape.value_heads
        channels = DELTA_HEAD * (2 * DELTA_KEY_HEADS + heads)
        return {
            "attn_qkv.weight": self.ternary(channels, width),
            "attn_gate.weight": self.ternary(DELTA_HEAD * heads, width),
            "ssm_alpha.weight": self.normal(heads, width, self.shape.gate_type),
            "ssm_beta.weight": self.normal(heads, width, self.shape.gate_type),
            "ssm_conv1d.weight": self.normal(channels, CONVOLUTION),
            "ssm_a": self.uniform(heads, -1, -0.05),
            "ssm_dt.bias": self.uniform(heads, -3, 0),
            "ssm_norm.weight": self.uniform(DELTA_HEAD),
            "ssm_out.weight": self.to_residual(DELTA_HEAD * heads),
        }

    def layer(self, index: int) -> dict[str, Tensor]:
        width, ffn = self.shape.width, self.shape.ffn
        tensors = {
            "attn_norm.weight": self.uniform(width),
            **(self.delta_net() if (index + 1) % ATTENTION_INTERVAL else self.attention()),
            "post_attention_norm.weight": self.uniform(width),
            "ffn_gate.weight": self.ternary(ffn, width),
            "ffn_up.weight": self.ternary(ffn, width),
            "ffn_down.weight": self.to_residual(ffn),
        }
        return {f"blk.{index}.{name}": tensor for name, tensor in tensors.items()}

    def model(self) -> dict[str, Tensor]:
        width = self.shape.width
        tensors = {
            "token_embd.weight": self.ternary(VOCABULARY, width),
            "output_norm.weight": self.uniform(width),
        }
        if not self.shape.tied:
            tensors["output.weight"] = self.ternary(VOCABULARY, width)
        for index in range(self.shape.layers):
            tensors |= self.layer(index)
        return tensors


def architecture_keys(shape: Shape) -> dict[str, Value]:
    keys: dict[str, Value] = {
        "block_count": shape.layers,
        "context_length": 262144,
        "embedding_length": shape.width,
        "feed_forward_length": shape.ffn,
        "full_attention_interval": ATTENTION_INTERVAL,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": HEAD,
        "attention.value_length": HEAD,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e7,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": CONVOLUTION,
        "ssm.state_size": DELTA_HEAD,
        "ssm.group_count": DELTA_KEY_HEADS,
        "ssm.time_step_rank": shape.value_heads,
        "ssm.inner_size": DELTA_HEAD * shape.value_heads,
    }
    return {"general.architecture": "qwen35"} | prefixed("qwen35", keys)


def vocabulary_keys() -> dict[str, Value]:
    """A working byte-level BPE of the real size: each byte, each pair, then triples."""
    stand_ins = itertools.count(256)
    hidden = {*range(33), *range(127, 161), 173}
    letters = [chr(next(stand_ins) if byte in hidden else byte) for byte in range(256)]
    tokens = list(letters)
    for at in range(FIRST_CONTROL - 256):
        tokens.append(tokens[at // 256] + letters[at % 256])
    control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    padding = [f"[PAD{token}]" for token in range(FIRST_CONTROL + len(control), VOCABULARY)]
    keys: dict[str, Value] = {
        "model": "gpt2",
        "pre": "qwen35",
        "tokens": tokens + control + padding,
        "token_type": [1] * len(tokens) + [3] * len(control) + [5] * len(padding),
        "merges": [f"{token[:-1]} {token[-1]}" for token in tokens[256:]],
        "bos_token_id": FIRST_CONTROL,
        "eos_token_id": FIRST_CONTROL + 2,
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
    size: str,
    kind: Type,
    *,
    rotated: bool,
    layers: int | None = None,
    hollow: bool = False,
) -> None:
    shape = replace(SHAPES[size], layers=layers or SHAPES[size].layers)
    tensors = Weights(shape, kind).model()
    keys = architecture_keys(shape) | vocabulary_keys()
    keys["general.name"] = f"Random weights in the shape of Bonsai 2 {size}"
    if rotated:
        keys |= rotation_keys(shape, tensors, kind)
    gguf_file.write(path, keys, tensors, hollow=hollow)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", type=str.upper, choices=SHAPES)
    parser.add_argument("path", type=Path)
    parser.add_argument("--type", type=str.upper, choices=TERNARY_TYPES, default="PQ2_0")
    parser.add_argument("--unrotated", action="store_true", help="leave out the Hadamard keys")
    parser.add_argument("--layers", type=int, help="keep only this many; each fourth is attention")
    given = parser.parse_args()
    write(
        given.path, given.size, Type[given.type], rotated=not given.unrotated, layers=given.layers
    )


if __name__ == "__main__":
    main()

"""Writes small random models, and works out their logits in f64 with numpy alone.

Matrices are random stored bytes, and their values are what the gguf package decodes from those,
where it knows the type. So nothing here shares code, or a packing routine, with the program.
"""

import gguf
import numpy as np

from image.models import gguf_file
from image.models.gguf_file import Tensor, Type, prefixed
from tests.bench.random_blocks import LAYOUTS, random_blocks

IDS = [(37 * i + 11) % 256 for i in range(24)]
VOCABULARY, EPSILON, BASE = 267, 1e-5, 5000.0
EMBEDDING = "token_embd.weight"

# Name: type id, weights and bytes in a block, and the place of its scale.
BLOCKS = {
    "TQ1_0": (34, 256, 54, 52),
    "TQ2_0": (35, 256, 66, 64),
    "Q1_0": (41, 128, 18, 0),
    "Q2_0": (42, 64, 18, 0),
    "legacy Q2_0": (42, 128, 34, 0),
    "PQ2_0": (142, 128, 34, 0),
}

BLOCK_TYPES = [kind.name for kind in LAYOUTS]

# The reference executor may be off by 0.001 anywhere. The others round activations to 8 bits, so
# they are judged by the root mean square error, on logits whose own deviation is about 1.
REFERENCE_BOUND, FAST_BOUND = 1e-3, 0.08


def is_close(device, logits, expected):
    errors = np.abs(logits - expected)
    print(f"{device}: largest error {errors.max():.2g}, rms {np.sqrt(np.mean(errors**2)):.2g}")
    if device == "reference":
        return errors.max() <= REFERENCE_BOUND
    return np.sqrt(np.mean(errors**2)) <= FAST_BOUND and errors.max() <= 6 * FAST_BOUND


def typical_error(logits, expected):
    """The median over positions of the root mean square error.

    Rounding can tip a router to another expert, which rightly changes that position's logits and
    spills into later ones. A wrong formula changes most positions.
    """
    return np.median(np.sqrt(np.mean((logits - expected) ** 2, axis=1)))


def decode(blocks, kind):
    if kind in ("TQ1_0", "TQ2_0"):
        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind])
    scales = blocks[:, :2].copy().view(np.float16).astype(np.float64)
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype(np.int8)
    return scales * (2 * bits - 1 if kind == "Q1_0" else bits[:, 0::2] + 2 * bits[:, 1::2] - 1)


def random_matrix(random, rows, inputs, kind):
    """The stored tensor and its values, which have a deviation near 1 / sqrt(inputs)."""
    if kind in BLOCK_TYPES:
        count = rows * inputs // LAYOUTS[Type[kind]].weights
        blocks = random_blocks(random, Type[kind], count, inputs**-0.5)
        values = gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind])
        return Tensor((rows, inputs), Type[kind], [blocks]), values.reshape(rows, inputs)
    if kind not in BLOCKS:
        known = gguf.GGMLQuantizationType[kind]
        stored = gguf.quantize(random.normal(0, inputs**-0.5, (rows, inputs)), known)
        return Tensor((rows, inputs), known, [stored]), gguf.dequantize(stored, known)
    number, weights, size, scale_at = BLOCKS[kind]
    blocks = random.integers(0, 256, (rows * inputs // weights, size), np.uint8)
    # Scales of both signs, because the code 3, which means 2, would give the weights a mean.
    scales = random.uniform(0.6, 1.2, (len(blocks), 1)) * random.choice([-1, 1], (len(blocks), 1))
    scales /= inputs**0.5
    blocks[:, scale_at : scale_at + 2] = scales.astype(np.float16).view(np.uint8)
    return Tensor((rows, inputs), number, [blocks]), decode(blocks, kind).reshape(rows, inputs)


def logistic(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * logistic(x)


class Model:
    """Two layers. A tensor is made when the forward pass first asks for it."""

    def __init__(self, architecture="llama", kind="PQ2_0", **options):
        self.architecture, self.kind = architecture, kind
        self.width, self.head = options.pop("width", 256), options.pop("head", 64)
        self.heads, self.delta_head = options.pop("heads", 4), options.pop("delta_head", 32)
        self.hadamard, self.block = options.pop("hadamard", 0), options.pop("block", 128)
        self.signed, self.kinds = options.pop("signed", True), options.pop("kinds", {})
        self.unrotated, self.stretch = options.pop("unrotated", ()), options.pop("stretch", None)
        self.experts, self.used = options.pop("experts", (0, 0))
        self.fused, self.window = options.pop("fused", False), options.pop("window", 0)
        assert not options
        self.hybrid, self.middle = "qwen35" in architecture, (1 if self.experts else 5) * self.width
        self.random = np.random.default_rng(0)
        self.tensors, self.values, self.signs, self.rotated = {}, {}, {}, []
        self.logits(IDS[:1])
        self.keys = self.architecture_keys() | self.rotation_keys()

    def write(self, path):
        gguf_file.write(path, self.keys, self.tensors)
        return path

    def architecture_keys(self):
        keys = {
            "block_count": 2,
            "context_length": 1024,
            "embedding_length": self.width,
            "feed_forward_length": self.middle,
            "attention.head_count": self.heads,
            "attention.head_count_kv": 2,
            "attention.key_length": self.head,
            "attention.layer_norm_rms_epsilon": EPSILON,
            "rope.freq_base": BASE,
        }
        if self.stretch == "linear":
            keys |= {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}
        if self.experts:
            keys |= {"expert_count": self.experts, "expert_used_count": self.used}
            keys["expert_shared_feed_forward_length"] = self.width // 2 * self.hybrid
        if self.window:
            keys |= {"attention.sliding_window": self.window, "swiglu_clamp_exp": [0.5, 1.0]}
        if self.hybrid:
            keys |= {
                "attention.recurrent_layers": [1, 0],
                "ssm.conv_kernel": 4,
                "ssm.state_size": self.delta_head,
                "ssm.group_count": 2,
                "ssm.time_step_rank": 4,
                "ssm.inner_size": 4 * self.delta_head,
            }
        return {"general.architecture": self.architecture} | prefixed(self.architecture, keys)

    def rotation_keys(self):
        if not self.hadamard:
            return {}
        signs, tied = list(self.signs.values()), self.hadamard == 2
        keys = gguf_file.hadamard_keys(self.block, signs, self.rotated, tied=tied)
        keys["prism.hadamard.inverse_weight_names"] = [EMBEDDING]
        if not self.signed:
            keys["prism.hadamard.sign_mode"] = "identity"
            del keys["prism.hadamard.sign_widths"], keys["prism.hadamard.sign_values"]
        return keys

    def vector(self, name, shape, low=0.8, high=1.2):
        if name not in self.values:
            self.values[name] = self.random.uniform(low, high, shape).astype(np.float32)
            self.tensors[name] = gguf_file.dense(self.values[name])
        return self.values[name]

    def matrix(self, name, rows, inputs):
        if name not in self.values:
            kind = self.kinds.get(name.split(".")[-2], self.kind)
            self.tensors[name], self.values[name] = random_matrix(self.random, rows, inputs, kind)
        return self.values[name].astype(np.float64)

    def sign(self, width):
        if width not in self.signs:
            self.signs[width] = self.random.choice([-1, 1] if self.signed else [1], width)
        return self.signs[width]

    def transform(self, x):
        index = np.arange(self.block)
        basis = (-1.0) ** np.bitwise_count(index[:, None] & index) / self.block**0.5
        return (x.reshape(-1, self.block) @ basis).reshape(x.shape)

    def rotate(self, name, x):
        if self.hadamard and name.split(".")[-1] not in self.unrotated:
            x = self.transform(x * self.sign(x.shape[-1]))
            if f"{name}.weight" not in (EMBEDDING, *self.rotated):
                self.rotated.append(f"{name}.weight")
        return x

    def project(self, name, rows, x):
        return self.rotate(name, x) @ self.matrix(f"{name}.weight", rows, x.shape[1]).T

    def project_parts(self, names, fused_name, sizes, x):
        if not self.fused:
            return [self.project(name, size, x) for name, size in zip(names, sizes, strict=True)]
        return np.split(self.project(fused_name, sum(sizes), x), np.cumsum(sizes)[:-1], 1)

    def project_experts(self, name, rows, x):
        """From [position, expert or 1, input] to [position, expert, row]."""
        shape = (self.experts, rows, x.shape[-1])
        weights = self.matrix(f"{name}.weight", self.experts * rows, x.shape[-1]).reshape(shape)
        self.tensors[f"{name}.weight"].shape = shape
        return np.einsum("pei,eri->per", self.rotate(name, x), weights)

    def norm(self, name, x):
        weights = self.vector(f"{name}.weight", x.shape[-1])
        return weights * x / np.sqrt(np.mean(x * x, -1, keepdims=True) + EPSILON)

    def rope(self, x):
        pairs = self.head // 2
        frequencies = BASE ** (-np.arange(pairs) / pairs) / (4 if self.stretch == "linear" else 1)
        if self.stretch == "table":
            frequencies /= self.vector("rope_freqs.weight", pairs, 1, 8)
        turns = np.exp(1j * np.arange(len(x))[:, None, None] * frequencies)
        # Scores do not depend on the order within a head, so the pairs are not put back.
        a, b = (x[..., 0::2], x[..., 1::2]) if self.architecture == "llama" else np.split(x, 2, -1)
        return ((a + 1j * b) * turns).view(np.float64)

    def attention(self, at, x):
        count, gated = len(x), self.hybrid
        sizes = [self.heads * self.head * (1 + gated), 2 * self.head, 2 * self.head]
        q, k, v = self.project_parts([f"{at}.attn_{n}" for n in "qkv"], f"{at}.attn_qkv", sizes, x)
        q, gates = np.split(q.reshape(count, self.heads, -1), [self.head], -1)
        k, v = k.reshape(count, 2, -1), v.reshape(count, 2, -1)
        if self.architecture != "llama":
            q, k = self.norm(f"{at}.attn_q_norm", q), self.norm(f"{at}.attn_k_norm", k)
        k, v = (np.repeat(each, self.heads // 2, 1) for each in (k, v))
        scores = np.einsum("phd,qhd->hpq", self.rope(q), self.rope(k)) / self.head**0.5
        weights = np.tril(np.exp(scores))
        weights = np.triu(weights, 1 - self.window) if self.window else weights
        mixed = np.einsum("hpq,qhd->phd", weights / weights.sum(-1, keepdims=True), v)
        mixed *= logistic(gates) if gated else 1
        return self.project(f"{at}.attn_output", self.width, mixed.reshape(count, -1))

    def delta_net(self, at, x):
        count, size = len(x), self.delta_head
        raw = np.pad(self.project(f"{at}.attn_qkv", 8 * size, x), ((3, 0), (0, 0)))
        taps = self.vector(f"{at}.ssm_conv1d.weight", (8 * size, 4), -1, 1)
        heads = silu(sum(taps[:, j] * raw[j : j + count] for j in range(4))).reshape(count, 8, -1)
        unit = heads / np.sqrt(np.sum(heads**2, -1, keepdims=True) + EPSILON)
        queries, keys, values = unit[:, [0, 1, 0, 1]], unit[:, [2, 3, 2, 3]], heads[:, 4:]
        alphas = self.project(f"{at}.ssm_alpha", 4, x) + self.vector(f"{at}.ssm_dt.bias", 4, -2, 0)
        decays = np.exp(self.vector(f"{at}.ssm_a", 4, -1, 0) * np.log1p(np.exp(alphas)))
        betas = logistic(self.project(f"{at}.ssm_beta", 4, x))
        state, results = np.zeros((4, size, size)), []
        for q, k, v, decay, beta in zip(queries, keys, values, decays, betas, strict=True):
            state *= decay[:, None, None]
            change = beta[:, None] * (v - np.einsum("hvk,hk->hv", state, k))
            state += np.einsum("hv,hk->hvk", change, k)
            results.append(np.einsum("hvk,hk->hv", state, q) / size**0.5)
        mixed = self.norm(f"{at}.ssm_norm", np.array(results)).reshape(count, -1)
        mixed *= silu(self.project(f"{at}.attn_gate", 4 * size, x))
        return self.project(f"{at}.ssm_out", self.width, mixed)

    def feed_forward(self, at, suffix, middle, u):
        gate, up = (self.project(f"{at}.ffn_{name}{suffix}", middle, u) for name in ("gate", "up"))
        return self.project(f"{at}.ffn_down{suffix}", self.width, silu(gate) * up)

    def mixture(self, at, u):
        def route(name, count):
            shape, bound = (count, self.width), 2 * self.width**-0.5
            return u @ self.vector(f"{at}.{name}.weight", shape, -bound, bound).T

        odds = np.exp(route("ffn_gate_inp", self.experts))
        odds *= odds >= np.sort(odds)[:, -self.used, None]
        if self.fused:
            both = self.project_experts(f"{at}.ffn_gate_up_exps", 2 * self.middle, u[:, None])
            gate, up = np.split(both, 2, -1)
        else:
            names = (f"{at}.ffn_gate_exps", f"{at}.ffn_up_exps")
            gate, up = (self.project_experts(name, self.middle, u[:, None]) for name in names)
        limit = {"blk.0": 0.5, "blk.1": 1}[at] if self.architecture == "maple" else np.inf
        hidden = silu(np.minimum(gate, limit)) * up.clip(-limit, limit)
        results = self.project_experts(f"{at}.ffn_down_exps", self.width, hidden)
        total = np.einsum("pe,per->pr", odds / odds.sum(1, keepdims=True), results)
        if self.hybrid:
            shared = self.feed_forward(at, "_shexp", self.width // 2, u)
            total += logistic(route("ffn_gate_inp_shexp", 1)) * shared
        return total

    def logits(self, ids):
        hybrid = self.hybrid
        x = self.matrix(EMBEDDING, VOCABULARY, self.width)[ids]
        if self.hadamard:
            x = self.sign(self.width) * self.transform(x)
        for at in ("blk.0", "blk.1"):
            mixer = self.delta_net if hybrid and at == "blk.0" else self.attention
            x = x + mixer(at, self.norm(f"{at}.attn_norm", x))
            u = self.norm(f"{at}.post_attention_norm" if hybrid else f"{at}.ffn_norm", x)
            x = x + (
                self.mixture(at, u) if self.experts else self.feed_forward(at, "", self.middle, u)
            )
        head = "token_embd" if self.hadamard == 2 else "output"
        return self.project(head, VOCABULARY, self.norm("output_norm", x))

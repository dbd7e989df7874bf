"""SmolLM2 in Mixtral's layout, so that the expert kernels meet a trained model's activations.

Every expert is the dense feed-forward with its runs of 256 units shuffled, so any route gives the
same result: this tests arithmetic, not routing. The "dense" file has the same stored weights and no
experts, and is half the work to check.
"""

from pathlib import Path

import numpy as np

from image.models import gguf_file, smollm
from image.models.gguf_file import Tensor, Type, Value, dense

EXPERTS, USED, RUN = 4, 2, 256
# Sizes grow to whole blocks, by one KV head of zeros and its three query heads.
WIDTH, KV_HEADS, HEADS = 768, 4, 12
GROWN = {smollm.WIDTH: WIDTH, smollm.KV_HEADS * smollm.HEAD: KV_HEADS * smollm.HEAD}
FILLED = smollm.WIDTH / WIDTH


def steps_of(values: np.ndarray, unit: np.ndarray, most: int) -> np.ndarray:
    return np.asarray(np.rint(values / np.where(unit > 0, unit, 1)).clip(0, most), np.uint8)


def q4_k_blocks(matrix: np.ndarray) -> np.ndarray:
    """Spreads 16 levels over the range of each 32 weights, with no search for a better fit."""
    parts = matrix.reshape(-1, 8, 32)
    depths = -np.minimum(parts.min(2), 0)
    wanted = np.stack([(parts.max(2) + depths) / 15, depths], 1)  # [block, scale or minimum, part]
    units = (wanted.max(2, keepdims=True) / 63).astype(np.float16)
    sixes = steps_of(wanted, units, 63)
    scales, minima = np.moveaxis(sixes * units.astype(np.float32), 1, 0)[..., None]
    levels = steps_of(parts + minima, scales, 15)
    early, late = sixes[..., :4], sixes[..., 4:]
    fields = [
        units.view(np.uint8),
        early | late >> 4 << 6,
        late[:, 0] & 15 | late[:, 1] << 4,
        levels[:, 0::2] | levels[:, 1::2] << 4,
    ]
    return np.hstack([field.reshape(len(parts), -1) for field in fields])


def stored_rows(matrix: np.ndarray, kind: Type) -> np.ndarray:
    blocks = q4_k_blocks(matrix) if kind == Type.Q4_K else dense(matrix, kind).parts[0]
    return blocks.reshape(len(matrix), -1)


def write(folder: Path, kind: Type) -> None:
    random = np.random.default_rng(0)
    orders = [random.permutation(smollm.FFN // RUN) for _ in range(EXPERTS)]
    plain, routed = {}, {}
    for name, tensor in smollm.weights().items():
        grown = np.pad(tensor, [(0, GROWN.get(size, size) - size) for size in tensor.shape])
        if tensor.ndim == 1 or name == "token_embd.weight":
            scaled = grown * FILLED**0.5 if tensor.ndim == 1 else grown
            plain[name] = routed[name] = dense(scaled, Type.F32 if tensor.ndim == 1 else Type.Q8_0)
            continue
        rows = stored_rows(grown, kind)
        plain[name] = Tensor(grown.shape, kind, [rows])
        if ".ffn_" not in name:
            routed[name] = plain[name]
            continue
        runs = rows.reshape(WIDTH if "down" in name else 1, len(orders[0]), -1)
        copies = [np.ascontiguousarray(runs[:, order]) for order in orders]
        routed[name.replace(".weight", "_exps.weight")] = Tensor(
            (EXPERTS, *grown.shape), kind, copies
        )
        if "gate" in name:
            router = random.uniform(-0.2, 0.2, (EXPERTS, WIDTH))
            routed[name.replace(".weight", "_inp.weight")] = dense(router)

    sizes: dict[str, Value] = {
        "embedding_length": WIDTH,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KV_HEADS,
        "attention.layer_norm_rms_epsilon": smollm.EPSILON * FILLED,
    }
    keys = smollm.keys("smol-experts") | gguf_file.prefixed("llama", sizes)
    gguf_file.write(folder / f"smol-experts-dense.{kind.name}.gguf", keys, plain)
    keys |= {"llama.expert_count": EXPERTS, "llama.expert_used_count": USED}
    gguf_file.write(folder / f"smol-experts.{kind.name}.gguf", keys, routed)

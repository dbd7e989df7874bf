"""SmolLM2 rewritten in ternary, so that the ternary kernels meet a trained model's activations.

No model trained as ternary is small enough, and on offer everywhere, for tests. In a twin each
matrix is a sum of three ternary planes laid side by side, and every vector is carried three times.
Its "summed" file is the same function in f32 at the original size: an eighth of the work to check.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from image.models import gguf_file, smollm, store
from image.models.gguf_file import GROUP, Tensor, Type, Value, dense
from tests.trained import experts

PLANES = 3
# Sizes grow to whole groups, by one KV head of zeros and its three query heads.
WIDTH, KV_HEADS, HEADS = 640, 4, 12
QUERIES = HEADS * smollm.HEAD
GROWN = {
    smollm.WIDTH: WIDTH,
    smollm.FFN: smollm.FFN,
    smollm.KV_HEADS * smollm.HEAD: KV_HEADS * smollm.HEAD,
}
FILLED = smollm.WIDTH / WIDTH  # the share that is not padding, which the norms must allow for
SIGNS = {
    size: np.random.RandomState(size).choice(np.array([-1, 1], np.int8), size)
    for size in (WIDTH, QUERIES, smollm.FFN)
}


def padded(tensor: np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(tensor, [(0, to - size) for to, size in zip(shape, tensor.shape, strict=True)])


def nearest_trits(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The trits and the scale with the least squared error, for each run of the last axis."""
    sizes = np.abs(groups)
    ranked = -np.sort(-sizes)
    sums, counts = ranked.cumsum(-1), np.arange(1, GROUP + 1, dtype=np.float32)
    last = (sums * sums / counts).argmax(-1)[..., None]
    trits = np.sign(groups) * (sizes >= np.take_along_axis(ranked, last, -1))
    return trits.astype(np.int8), np.take_along_axis(sums / counts, last, -1).astype(np.float16)


def ternary_planes(matrix: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """Planes that each fit what the ones before left over, and their sum."""
    rows, inputs = matrix.shape
    rest, planes = matrix.reshape(rows, -1, GROUP), []
    for _ in range(PLANES):
        trits, scales = nearest_trits(rest)
        rest = rest - trits * scales.astype(np.float32)
        blocks = gguf_file.ternary_blocks(
            trits.reshape(-1, GROUP), scales.reshape(-1, 1), Type.PQ2_0
        )
        planes.append(blocks.reshape(rows, -1))
    tensor = Tensor((PLANES * rows, PLANES * inputs), Type.PQ2_0, [np.hstack(planes)] * PLANES)
    return tensor, matrix - rest.reshape(matrix.shape)


def hadamard(matrix: np.ndarray) -> np.ndarray:
    """The normalised transform of each run of 128 in a row; it is its own inverse."""
    index = np.arange(GROUP)
    basis = np.where(np.bitwise_count(index[:, None] & index) % 2, -1, 1) / GROUP**0.5
    return np.reshape(matrix.reshape(-1, GROUP) @ basis.astype(np.float32), matrix.shape)


def rewrite(name: str, tensor: np.ndarray, rotated: bool) -> tuple[Tensor, np.ndarray]:
    """The twin's tensor, and the values that give its function at the original size."""
    if name == "token_embd.weight":
        levels, scales = gguf_file.q8_blocks(tensor)
        kept = (levels * scales.astype(np.float32)).reshape(tensor.shape)
        return dense(np.tile(padded(kept, len(kept), WIDTH), PLANES), Type.Q8_0), kept
    if tensor.ndim == 1:
        share = 1 / PLANES if name == "output_norm.weight" else 1  # the head sums three copies
        return dense(np.tile(padded(tensor, WIDTH), PLANES) * share * FILLED**0.5), tensor

    rows, inputs = tensor.shape
    wanted = padded(
        tensor,
        QUERIES if "attn_q" in name else GROWN[rows],
        QUERIES if "attn_output" in name else GROWN[inputs],
    )
    signs = SIGNS[wanted.shape[1]]
    planes, kept = ternary_planes(hadamard(wanted * signs) if rotated else wanted)
    return planes, (hadamard(kept) * signs if rotated else kept)[:rows, :inputs]


def write_twin(folder: Path, stem: str) -> None:
    rotated = stem == "smol-rotated"
    twin, summed = {}, {}
    for name, tensor in smollm.weights().items():
        twin[name], kept = rewrite(name, tensor, rotated)
        summed[name] = dense(kept)

    keys = smollm.keys(stem)
    gguf_file.write(folder / f"{stem}-summed.F32.gguf", keys, summed)
    sizes: dict[str, Value] = {
        "embedding_length": PLANES * WIDTH,
        "feed_forward_length": PLANES * smollm.FFN,
        "attention.head_count": PLANES * HEADS,
        "attention.head_count_kv": PLANES * KV_HEADS,
        "attention.layer_norm_rms_epsilon": smollm.EPSILON * FILLED,
    }
    keys |= gguf_file.prefixed("llama", sizes)
    if rotated:
        names = [name for name, tensor in twin.items() if tensor.kind == Type.PQ2_0]
        signs = [np.tile(vector, PLANES) for vector in SIGNS.values()]
        keys |= gguf_file.hadamard_keys(GROUP, signs, names)
    gguf_file.write(folder / f"{stem}.PQ2_0.gguf", keys, twin)


def path(name: str) -> Path:
    """smol.{Q8_0,BF16,F32}, smol-{ternary,rotated}.PQ2_0, smol-{ternary,rotated}-summed.F32 or
    smol-experts[-dense].{Q8_0,Q4_K}."""
    stem, kind = name.split(".")
    if stem == "smol":
        return smollm.converted(Type[kind])
    if stem.startswith("smol-experts"):
        fill = partial(experts.write, kind=Type[kind])
        return store.made(f"smol-experts-{kind}", experts.__file__, fill) / f"{name}.gguf"
    stem = stem.removesuffix("-summed")
    return store.made(stem, __file__, lambda folder: write_twin(folder, stem)) / f"{name}.gguf"


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        print(path(wanted))

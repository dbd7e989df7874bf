"""Random weights of any stored type, with zero mean and a chosen deviation, from numpy alone."""

from functools import cache
from typing import NamedTuple

import numpy as np

from image.models import gguf_file
from image.models.gguf_file import GROUP, Type

RING_BLOCKS = 262147  # a prime above any row count, so no two rows of a matrix are the same


class Layout(NamedTuple):
    weights: int
    size: int
    scales: dict[int, float]  # each f16 scale's place, and its value for a deviation of 1


# Any bytes are a valid block. A second scale is set so that it centres the levels.
LAYOUTS = {
    Type.Q4_0: Layout(32, 18, {0: 1 / 4.64}),
    Type.Q4_1: Layout(32, 20, {0: 1 / 4.61, 2: -7.5 / 4.61}),
    Type.Q5_0: Layout(32, 22, {0: 1 / 9.25}),
    Type.Q5_1: Layout(32, 24, {0: 1 / 9.23, 2: -15.5 / 9.23}),
    Type.Q8_0: Layout(32, 34, {0: 1 / 73.9}),
    Type.Q2_K: Layout(256, 84, {80: 1 / 13.9, 82: 1.5 / 13.9}),
    Type.Q3_K: Layout(256, 110, {108: 1 / 43.3}),
    Type.Q4_K: Layout(256, 144, {0: 1 / 258, 2: 7.5 / 258}),
    Type.Q5_K: Layout(256, 176, {0: 1 / 527, 2: 15.5 / 527}),
    Type.Q6_K: Layout(256, 210, {208: 1 / 1366}),
    Type.IQ2_XXS: Layout(256, 66, {0: 1 / 52}),
    Type.IQ2_XS: Layout(256, 74, {0: 1 / 55}),
    Type.IQ2_S: Layout(256, 82, {0: 1 / 55}),
    Type.IQ3_XXS: Layout(256, 98, {0: 1 / 150}),
    Type.IQ3_S: Layout(256, 110, {0: 1 / 143}),
    Type.IQ4_NL: Layout(32, 18, {0: 1 / 67.4}),
    Type.IQ4_XS: Layout(256, 136, {0: 1 / 1245}),
    Type.MXFP4: Layout(32, 17, {}),
}
MXFP4_DEVIATION = 5.85  # of its doubled codebook

# The places of the scales, counted in halves.
TERNARY_SCALES = {Type.PQ2_0: [0], Type.Q2_0: [0, 9], Type.PTQ1_0: [13], Type.TQ2_0: [32]}


def block_weights(kind: Type) -> int:
    """In one row of what `ring` gives."""
    return LAYOUTS[kind].weights if kind in LAYOUTS else 256 if kind == Type.TQ2_0 else GROUP


def random_blocks(
    random: np.random.Generator, kind: Type, count: int, deviation: float
) -> np.ndarray:
    layout = LAYOUTS[kind]
    stored = bytearray(random.bytes(count * layout.size))
    blocks = np.frombuffer(stored, np.uint8).reshape(count, -1)
    sizes = deviation * random.uniform(0.75, 1.25, (count, 1))
    if kind == Type.MXFP4:
        blocks[:, :1] = 128 + np.rint(np.log2(sizes / MXFP4_DEVIATION))
    # Both signs, as the levels of some types have a mean.
    sizes *= random.choice([-1, 1], (count, 1))
    for place, unit in layout.scales.items():
        blocks[:, place : place + 2] = (sizes * unit).astype(np.float16).view(np.uint8)
    return blocks


@cache
def unit_trits(kind: Type) -> np.ndarray:
    random = np.random.default_rng(0)
    trits = random.integers(-1, 2, (RING_BLOCKS, GROUP), np.int8)
    scales = (random.uniform(0.75, 1.25, (RING_BLOCKS, 1)) * 1.5**0.5).astype(np.float16)
    if kind != Type.TQ2_0:
        return gguf_file.ternary_blocks(trits, scales, kind)
    codes = gguf_file.ternary_blocks(trits, scales, Type.PQ2_0)[:, 2:]
    return np.hstack([codes, np.roll(codes, RING_BLOCKS // 2, 0), scales.view(np.uint8)])


@cache
def ring(kind: Type, deviation: float) -> np.ndarray:
    """Blocks to cut matrices from. PQ2_0, PTQ1_0 and Q2_0 get the same trits and scales."""
    random = np.random.default_rng(0)
    if kind in LAYOUTS:
        return random_blocks(random, kind, RING_BLOCKS, deviation)
    if kind == Type.F16:
        values = random.standard_normal((RING_BLOCKS, GROUP), np.float32) * deviation
        return values.astype(np.float16)
    blocks = unit_trits(kind).copy()
    blocks.view(np.float16)[:, TERNARY_SCALES[kind]] *= np.float16(deviation)
    return blocks

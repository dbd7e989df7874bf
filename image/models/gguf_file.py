"""Writes GGUF files with numpy alone. The gguf package lacks the ternary Bonsai types."""

import os
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

ALIGNMENT = 32
GROUP = 128  # trits that share a scale

type Value = bool | int | float | str | list[bool] | list[int] | list[float] | list[str]


class Type(IntEnum):
    F32 = 0
    F16 = 1
    Q4_0 = 2
    Q4_1 = 3
    Q5_0 = 6
    Q5_1 = 7
    Q8_0 = 8
    Q2_K = 10
    Q3_K = 11
    Q4_K = 12
    Q5_K = 13
    Q6_K = 14
    IQ2_XXS = 16
    IQ2_XS = 17
    IQ3_XXS = 18
    IQ4_NL = 20
    IQ3_S = 21
    IQ2_S = 22
    IQ4_XS = 23
    BF16 = 30
    TQ2_0 = 35
    MXFP4 = 39
    Q2_0 = 42
    PQ2_0 = 142
    PTQ1_0 = 143


@dataclass
class Tensor:
    shape: tuple[int, ...]  # in numpy's order: rows first
    kind: Type
    parts: Sequence[np.ndarray]  # the stored bytes, in contiguous pieces


def dense(values: np.ndarray, kind: Type = Type.F32) -> Tensor:
    stored = np.ascontiguousarray(values, np.float32)
    if kind == Type.BF16:
        stored = (stored.view(np.uint32) >> 16).astype(np.uint16)
    elif kind == Type.Q8_0:
        levels, scales = q8_blocks(stored)
        stored = np.hstack([scales.view(np.int8), levels])
    return Tensor(values.shape, kind, [stored])


def q8_blocks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels [block, 32] and scales [block, 1] of Q8_0."""
    blocks = values.reshape(-1, 32)
    scales = np.abs(blocks).max(axis=1, keepdims=True) / 127
    levels = np.rint(blocks / np.where(scales > 0, scales, 1))
    return levels.astype(np.int8), scales.astype(np.float16)


def ternary_blocks(trits: np.ndarray, scales: np.ndarray, kind: Type) -> np.ndarray:
    """A row of stored bytes for each group, from trits [group, 128] and f16 scales [group, 1]."""
    codes, scale = (trits + 1).astype(np.uint8), scales.view(np.uint8)
    if kind == Type.PTQ1_0:
        runs = [(0, 80, 5), (80, 120, 5), (120, 128, 4)]
        return np.hstack([*(base_three(codes[:, a:b], digits) for a, b, digits in runs), scale])
    packed = codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    if kind == Type.Q2_0:
        return np.hstack([scale, packed[:, :16], scale, packed[:, 16:]])
    return np.hstack([scale, packed])


def base_three(codes: np.ndarray, digits: int) -> np.ndarray:
    """Bytes that each hold `digits` strided codes as a fraction, most significant first."""
    planes = np.split(codes.astype(np.uint16), digits, axis=1)
    value = np.sum([plane * 3 ** (4 - n) for n, plane in enumerate(planes)], 0, np.uint16)
    return np.asarray((value * 256 + 242) // 243, np.uint8)


def hadamard_keys(
    block: int, signs: Sequence[np.ndarray], names: list[str], *, tied: bool = False
) -> dict[str, Value]:
    """The keys that mark the named matrices as rotated, with one sign vector for each width."""
    keys: dict[str, Value] = {
        "version": 2 if tied else 1,
        "block_size": block,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit",
        "sign_widths": [len(vector) for vector in signs],
        "sign_values": np.concatenate(signs).tolist(),
        "weight_names": names,
    }
    if tied:
        keys["tied_output"] = True
    return prefixed("prism.hadamard", keys)


def prefixed(prefix: str, keys: Mapping[str, Value]) -> dict[str, Value]:
    return {f"{prefix}.{key}": value for key, value in keys.items()}


def string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<Q", len(encoded)) + encoded


def typed(value: Value) -> bytes:
    """A lone integer is a u32 and one in a list an i32, as in published files."""
    match value:
        case bool():
            return struct.pack("<I?", 7, value)
        case int():
            return struct.pack("<II", 4, value)
        case float():
            return struct.pack("<If", 6, value)
        case str():
            return struct.pack("<I", 8) + string(value)
        case [str(), *_]:
            items = b"".join(string(str(item)) for item in value)
            return struct.pack("<IIQ", 9, 8, len(value)) + items
        case [bool(), *_]:
            return struct.pack(f"<IIQ{len(value)}?", 9, 7, len(value), *value)
        case [float(), *_]:
            return struct.pack(f"<IIQ{len(value)}f", 9, 6, len(value), *value)
        case _:
            return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)


def write(
    path: Path, keys: Mapping[str, Value], tensors: Mapping[str, Tensor], *, hollow: bool = False
) -> None:
    """A `hollow` file is sparse: its tensors read as zeros."""
    header = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys))]
    header += [string(key) + typed(value) for key, value in keys.items()]
    offset = 0
    for name, tensor in tensors.items():
        rank = len(tensor.shape)
        record = struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], tensor.kind, offset)
        header.append(string(name) + record)
        offset += sum(part.nbytes for part in tensor.parts)
        offset += -offset % ALIGNMENT

    with path.open("wb") as file:
        file.writelines(header)
        for tensor in tensors.values():
            file.write(bytes(-file.tell() % ALIGNMENT))
            if hollow:
                file.seek(sum(part.nbytes for part in tensor.parts), os.SEEK_CUR)
            else:
                file.writelines(part.data for part in tensor.parts)
        file.truncate(file.tell() + -file.tell() % ALIGNMENT)

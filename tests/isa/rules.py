"""What AMD's compiler must make of the shaders."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from image.models.gguf_file import Type
from tests.isa.listing import Opcodes, Pipeline

TILE_INPUTS, LANES, PACKING_TRITS = 128, 32, 2
PREFILL = 512
SPILLS = ("Spilled VGPRs", "Spilled SGPRs", "Scratch size")
RISE_ALLOWED = 1.02  # another release of glslc moves counts a little
INSTRUCTION_CACHE_BYTES = 32 << 10
# The instructions that hold the vector unit for more than one clock.
CLOCKS = {"v_mul_lo_u32": 4, "v_mul_hi_": 4, "v_mad_u64": 4, "v_wmma": 32}


class Instruction(NamedTuple):
    opcodes: tuple[str, ...]  # by their starts
    multiply_adds: int  # in one lane


PACKED = Instruction(("v_pk_fma", "v_pk_mul_f16"), 2)  # a sum's first term needs no addition
MATRIX = Instruction(("v_wmma",), 16 * 16 * 16 // LANES)
# By shaders/interface.h's PRODUCT_*.
TERNARY = {1: Instruction(("v_dot4",), 4), 2: PACKED, 3: Instruction(("v_msad_u8",), 4)}

# Vector instructions per weight and column, by case and width. All but the first are half of
# llama.cpp's.
BOUNDS = {
    "gfx1013 bc250 27B": {1: 1.0, 8: 0.40, PREFILL: 0.35},
    "gfx1013 bc250 Q4_K": {8: 2.96 / 2},
    "gfx1013 bc250 IQ2_XXS": {8: 1.72 / 2},
    "gfx1151 strix-halo 27B-two-bit": {1: 2.91 / 2, 4: 1.35 / 2, 8: 0.90 / 2},
}
# What a profile's pipelines must use between them, by the start of a shader's name.
RDNA1 = {("ternary", "v_msad_u8"), ("blocks", "v_pk_fma"), ("attend", "v_pk_fma")}
RDNA3 = {("ternary", "v_dot4"), ("ternary", "v_wmma"), ("blocks", "v_pk_fma"), ("blocks", "v_wmma")}
MEANT = {"bc250": RDNA1, "rdna1": RDNA1, "strix-halo": RDNA3, "strix-point": RDNA3}


class Counts(NamedTuple):
    instructions: int
    registers: int
    lds_bytes: int
    waves: int


def counts(pipeline: Pipeline) -> Counts:
    names = ("Instructions", "VGPRs", "LDS size", "Subgroups per SIMD")
    return Counts(*(pipeline.statistics[name] for name in names))


def is_tiled(pipeline: Pipeline) -> bool:
    """Whether it is one of the four products of ternary weights or blocks."""
    return "OWN_COLUMNS" in pipeline.constants


def instruction(pipeline: Pipeline) -> Instruction:
    if pipeline.shader.endswith("_cores"):
        return MATRIX
    return TERNARY[pipeline.constants["PRODUCT"]] if pipeline.shader == "ternary" else PACKED


def multiply_adds(pipeline: Pipeline) -> int:
    """Of one lane, in one turn of the inner loop."""
    constants = pipeline.constants
    owned = (constants["UNIT_INPUTS"] or TILE_INPUTS) * constants["OWN_ROWS"]
    owned *= constants["OWN_COLUMNS"]
    return owned // LANES if instruction(pipeline) is MATRIX else owned * constants["DEPTH"]


def inner_loop(pipeline: Pipeline) -> Opcodes | None:
    """The smallest loop that does all of a turn's products with the instruction that is meant."""
    opcodes, each = instruction(pipeline)
    needed = multiply_adds(pipeline) // each
    loops = [loop for loop in pipeline.loops if loop.starting(*opcodes) >= needed]
    return min(loops, key=Opcodes.total, default=None)


def slots(pipeline: Pipeline) -> float:
    """The clocks for which one multiply-add holds a lane."""
    if not is_tiled(pipeline):
        return 1
    if not (loop := inner_loop(pipeline)):
        return float("inf")
    held = loop.total() + sum((clocks - 1) * loop.starting(name) for name, clocks in CLOCKS.items())
    return held / multiply_adds(pipeline)


def cost(pipeline: Pipeline, width: int) -> float:
    """Vector instructions per weight and column. Columns that only fill a tile are waste."""
    columns = pipeline.constants["COLUMNS"]
    return slots(pipeline) * ceil(width / columns) * columns / width


def weight_bytes(pipeline: Pipeline) -> float:
    constants = pipeline.constants
    if pipeline.shader.startswith("ternary"):
        codes = 26 if constants["PACKING"] == PACKING_TRITS else 32
        return (codes + 2 * constants["SCALES"]) / TILE_INPUTS
    if is_tiled(pipeline):
        return constants["UNIT_BYTES"] / constants["UNIT_INPUTS"]
    return 4 if constants["FORMAT"] == Type.F32 else 2


def product_faults(pipeline: Pipeline) -> Iterator[str]:
    if not inner_loop(pipeline):
        opcode = instruction(pipeline).opcodes[0]
        yield f"no loop does {multiply_adds(pipeline)} multiply-adds by {opcode}"
    if pipeline.statistics["Code size"] > INSTRUCTION_CACHE_BYTES:
        yield "it outgrows the instruction cache"


def faults(pipeline: Pipeline, baseline: Counts | None) -> Iterator[str]:
    for name in SPILLS:
        if pipeline.statistics[name]:
            yield f"{name} is {pipeline.statistics[name]}"
    if is_tiled(pipeline):
        yield from product_faults(pipeline)
    if pipeline.shader == "attend" and pipeline.constants["HALF"]:
        opcodes = pipeline.opcodes
        if opcodes.starting(*PACKED.opcodes) <= opcodes.starting("v_fma"):
            yield "most of its multiply-adds are not v_pk_fma_f16"
    now = counts(pipeline)
    if not baseline:
        yield "it is not in the baseline"
    elif (
        now.instructions > baseline.instructions * RISE_ALLOWED
        or now.lds_bytes > baseline.lds_bytes
        or now.waves < baseline.waves
    ):
        yield f"it has risen from the baseline's {baseline}"

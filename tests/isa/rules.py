"""What AMD's compiler must make of the shaders."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from tests.isa.listing import Opcodes, Pipeline

TILE_INPUTS, LANES, PACKING_TRITS = 128, 32, 2
PREFILL = 512
SPILLS = ("Spilled VGPRs", "Spilled SGPRs", "Scratch size")
RISE_ALLOWED = 1.02  # another release of glslc moves counts a little

# By shaders/interface.h's PRODUCT_*: the instruction, and its multiply-adds in one lane.
PRODUCTS = {1: ("v_dot4", 4), 2: ("v_pk_fma_f16", 2), 3: ("v_msad_u8", 4)}
MATRIX_PRODUCT = ("v_wmma", 16 * 16 * 16 // LANES)

# Vector instructions per weight and column, by width, for rotated models with two bits a weight.
# Those of gfx1151 are half of llama.cpp's.
BOUNDS = {
    "gfx1013": {1: 1.0, 8: 0.40, PREFILL: 0.35},
    "gfx1151": {1: 2.91 / 2, 4: 1.35 / 2, 8: 0.90 / 2},
}


class Counts(NamedTuple):
    instructions: int
    registers: int
    lds_bytes: int
    waves: int


def counts(pipeline: Pipeline) -> Counts:
    names = ("Instructions", "VGPRs", "LDS size", "Subgroups per SIMD")
    return Counts(*(pipeline.statistics[name] for name in names))


def product(pipeline: Pipeline) -> tuple[str, int]:
    cores = pipeline.shader == "ternary_cores"
    return MATRIX_PRODUCT if cores else PRODUCTS[pipeline.constants["PRODUCT"]]


def multiply_adds(pipeline: Pipeline) -> int:
    """Of one lane, in one turn of a ternary shader's inner loop."""
    constants = pipeline.constants
    owned = TILE_INPUTS * constants["OWN_ROWS"] * constants["OWN_COLUMNS"]
    return owned // LANES if pipeline.shader == "ternary_cores" else owned * constants["DEPTH"]


def inner_loop(pipeline: Pipeline) -> Opcodes | None:
    """The smallest loop that does all of a turn's products with the instruction that is meant."""
    opcode, each = product(pipeline)
    needed = multiply_adds(pipeline) // each
    loops = [loop for loop in pipeline.loops if loop.starting(opcode) >= needed]
    return min(loops, key=Opcodes.total, default=None)


def cost(pipeline: Pipeline, width: int) -> float:
    """Vector instructions per weight and column. Columns that only fill a tile are waste."""
    loop, columns = inner_loop(pipeline), pipeline.constants["COLUMNS"]
    computed = ceil(width / columns) * columns
    return loop.total() / multiply_adds(pipeline) * computed / width if loop else float("inf")


def faults(pipeline: Pipeline, baseline: Counts | None) -> Iterator[str]:
    for name in SPILLS:
        if pipeline.statistics[name]:
            yield f"{name} is {pipeline.statistics[name]}"
    if pipeline.shader.startswith("ternary") and not inner_loop(pipeline):
        yield f"no loop does {multiply_adds(pipeline)} multiply-adds by {product(pipeline)[0]}"
    now = counts(pipeline)
    if not baseline:
        yield "it is not in the baseline"
    elif (
        now.instructions > baseline.instructions * RISE_ALLOWED
        or now.lds_bytes > baseline.lds_bytes
        or now.waves < baseline.waves
    ):
        yield f"it has risen from the baseline's {baseline}"

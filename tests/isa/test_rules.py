"""Each check of `make isa` can fail, shown on a small listing in ACO's form."""

import pytest

from tests.bench.shapes import SHAPES
from tests.isa import listing, projection, rules
from tests.isa.steps import Product

NAME = "ternary COLUMNS=2 OWN_ROWS=1 OWN_COLUMNS=2 PRODUCT=3 DEPTH=1"
SAD = "\t v1: %2:v[1] = v_msad_u8 %0:s[4], %1:v[2], %2:v[1]\n"
OTHER = "\t v1: (precise)%3:v[3] = v_mul_f32 %0:s[1], %2:v[1]\n"
DUAL = "\t v1: %4:v[4] = v_dual_mov_b32 0 ::  v1: %5:v[5] = v_dual_mov_b32 0\n"
PACKED, MIXED = (SAD.replace("v_msad_u8", opcode) for opcode in ("v_pk_fmac_f16", "v_fma_mix_f32"))
SLOW, MATRIX = (SAD.replace("v_msad_u8", opcode) for opcode in ("v_mul_lo_u32", "v_wmma_f32"))
BLOCKS = "blocks UNIT_INPUTS=256 COLUMNS=1 OWN_ROWS=1 OWN_COLUMNS=1 DEPTH=1"
CORES = "blocks_cores UNIT_INPUTS=256 COLUMNS=16 OWN_ROWS=16 OWN_COLUMNS=16"
BASELINE = rules.Counts(instructions=100, registers=48, lds_bytes=1024, waves=20)


def pipeline(turn=64 * SAD + 14 * OTHER + DUAL, name=NAME, **changes):
    """An outer loop, BB1 to BB4, around the inner one, BB2 and BB3."""
    blocks = [
        ("", OTHER),
        ("BB0, BB4, ", OTHER),
        ("BB1, BB3, ", ""),
        ("BB2, ", turn),
        ("BB2, ", OTHER),
    ]
    program = "".join(
        f"BB{number}\n/* logical preds: / linear preds: {sources}/ kind: uniform, */\n{code}"
        for number, (sources, code) in enumerate(blocks)
    )
    statistics = dict.fromkeys(rules.SPILLS, 0) | {
        "VALU": 3 + turn.count("\n"),
        "Instructions": 100,
        "Code size": 600,
        "VGPRs": 48,
        "LDS size": 1024,
        "Subgroups per SIMD": 20,
    }
    head = "".join(f"{key}: {value}\n" for key, value in (statistics | changes).items())
    return listing.parse(name, f"{head}\n{program}")


def test_the_cost_is_the_inner_loops_with_idle_columns_charged():
    assert rules.cost(pipeline(), 8) == 80 / 256
    assert rules.cost(pipeline(), 1) == 80 / 128
    assert list(rules.faults(pipeline(), BASELINE)) == []


def test_slow_instructions_are_charged_their_clocks():
    assert rules.cost(pipeline(64 * SAD + SLOW), 2) == 68 / 256
    assert rules.cost(pipeline(16 * MATRIX, CORES), 16) == 1 / 4


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"Spilled SGPRs": 1}, "Spilled SGPRs"),
        ({"Spilled VGPRs": 1}, "Spilled VGPRs"),
        ({"Scratch size": 256}, "Scratch size"),
        ({"turn": 63 * SAD + 22 * OTHER}, "v_msad_u8"),
        ({"turn": 127 * PACKED + MIXED, "name": BLOCKS}, "v_pk_fma"),
        ({"turn": 1024 * PACKED, "name": CORES}, "v_wmma"),
        ({"turn": 16 * PACKED + 32 * MIXED, "name": "attend HALF=1"}, "v_pk_fma"),
        ({"Code size": 33000}, "instruction cache"),
        ({"Instructions": 103}, "risen"),
        ({"LDS size": 2048}, "risen"),
        ({"Subgroups per SIMD": 16}, "risen"),
    ],
)
def test_a_fault_is_named(changes, fault):
    [found] = rules.faults(pipeline(**changes), BASELINE)
    assert fault in found


def test_a_projection_gives_each_choice_of_an_expert_to_one_launch():
    wide, narrow = (Product(2048, 768, 128, passes, pipeline()) for passes in (32, 1))
    met = projection.loads(wide, narrow, 64, SHAPES["coder"])
    rest = projection.loads(narrow, None, 64, SHAPES["coder"])
    assert (min(met), max(rest)) == (3, 2)
    assert sum(rows * experts for rows, experts in (met | rest).items()) == pytest.approx(64 * 8)


def test_a_new_pipeline_needs_a_baseline():
    assert list(rules.faults(pipeline(), None)) == ["it is not in the baseline"]


def test_a_listing_that_was_misread_is_refused():
    with pytest.raises(ValueError, match="vector instructions"):
        pipeline(VALU=1)

"""Projects tokens a second from a step's launches. docs/projections.md explains every figure."""

from itertools import zip_longest
from math import ceil, comb
from typing import NamedTuple

from tests.bench.random_model import ATTENTION_INTERVAL, DELTA_HEAD
from tests.bench.shapes import SHAPES, Shape
from tests.isa import rules
from tests.isa.steps import Parts, Product

ITEM_ROWS = 64  # shaders/interface.h's EXPERT_ITEM_ROWS
STEPS = [(1, 1), (8, 8), (rules.PREFILL, 1)]  # rows, and the sequences that they belong to
ISSUE_SHARE, BARRIER_SECONDS = 0.7, 3.2e-6


class Rates(NamedTuple):
    bytes: float
    slots: float  # one lane's instructions
    barrier_seconds: float


class Box(NamedTuple):
    title: str
    case: str
    ceiling: Rates
    bus_share: float

    @property
    def projected(self) -> Rates:
        ceiling = self.ceiling
        return Rates(ceiling.bytes * self.bus_share, ceiling.slots * ISSUE_SHARE, BARRIER_SECONDS)


UNLOCKED = Box("BC-250, 40 CUs", "gfx1013 bc250", Rates(432e9, 40 * 64 * 2.0e9, 1.6e-6), 0.8)
SHIPPED = Box("BC-250 as shipped", "gfx1013 bc250", Rates(357e9, 24 * 64 * 1.5e9, 1.6e-6), 0.8)
HALO = Box("Strix Halo", "gfx1151 strix-halo", Rates(236e9, 54e12 / 8, 0.3e-6), 0.94)

# With the best published rates, and their source in the page's list.
ROWS = [
    ("27B", UNLOCKED, "35 / 80 / 215 [1]"),
    ("27B", SHIPPED, ""),
    ("27B", HALO, "34.5 / 134 / 489 [2]"),
    ("qwen3.6-q36", UNLOCKED, "90.6 / - / 635 [3]"),
    ("qwen3.6-2bit", SHIPPED, "59.6 / - / 171 [4]"),
    ("qwen3.6-2bit", HALO, ""),
    ("gpt-oss", UNLOCKED, "87.5 / - / 248 at 1500 MHz [4]"),
    ("gpt-oss", SHIPPED, "66.1 / - / 181 [4]"),
    ("coder", HALO, "96.8 / 228 / 1321 [5]"),
]


def loads(product: Product, following: Product | None, rows: int, shape: Shape) -> dict[int, float]:
    """How many of the launch's matrices meet each count of columns, if routing is even."""
    if not product.experts:
        return {rows: 1}
    # An expert goes to the narrowest launch that holds it, and the widest launch comes first.
    narrower = following and following.experts and following.columns < product.columns
    fewest = following.columns + 1 if following and narrower else 1
    most = rows if product.columns >= ITEM_ROWS else min(rows, product.columns)
    chance = shape.experts[1] / shape.experts[0]
    return {
        n: product.experts * comb(rows, n) * chance**n * (1 - chance) ** (rows - n)
        for n in range(fewest, most + 1)
    }


def stage_seconds(stage: list[Product], rows: int, shape: Shape, rates: Rates) -> float:
    read = issued = 0.0
    for product, following in zip_longest(stage, stage[1:]):
        tile = product.pipeline.constants["COLUMNS"]
        met = loads(product, following, rows, shape)
        weights = product.inputs * product.outputs
        columns = sum(matrices * ceil(n / tile) * tile for n, matrices in met.items())
        read += weights * sum(met.values()) * rules.weight_bytes(product.pipeline)
        issued += weights * columns * rules.slots(product.pipeline)
    return max(read / rates.bytes, issued / rates.slots) + rates.barrier_seconds


def tokens_a_second(parts: Parts, shape: Shape, rates: Rates, rows: int, sequences: int) -> float:
    recurrent_layers = shape.layers - shape.layers // ATTENTION_INTERVAL
    state_bytes = 4 * recurrent_layers * shape.value_heads * DELTA_HEAD**2
    seconds = 2 * sequences * state_bytes / rates.bytes
    for key in (("layer", rows), ("head", sequences)):
        seconds += sum(stage_seconds(stage, key[1], shape, rates) for stage in parts[key].stages)
    return rows / seconds


def table(compiled: dict[str, Parts]) -> list[list[str]]:
    lines = [["Model", "Board", "Barriers", "Projected", "Ceiling", "Best published"]]
    for model, box, published in ROWS:
        if parts := compiled.get(f"{box.case} {model}"):
            shape = SHAPES[model]
            barriers = len(parts["layer", 1].stages) + len(parts["head", 1].stages)
            projected, ceiling = (
                " / ".join(f"{tokens_a_second(parts, shape, rates, *step):.0f}" for step in STEPS)
                for rates in (box.projected, box.ceiling)
            )
            lines.append([shape.title, box.title, str(barriers), projected, ceiling, published])
    return lines

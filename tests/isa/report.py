"""Compiles the real models' pipelines for faked AMD chips, prints their counts and checks them."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.isa import projection, rules
from tests.isa.cases import CASES, LISTINGS, Case, compile_all
from tests.isa.listing import Pipeline
from tests.isa.rules import PREFILL, Counts
from tests.isa.steps import Parts

BASELINE = Path(__file__).with_name("baseline.txt")
PAGE = Path(__file__).parents[2] / "docs/projections.md"
HEADING = "chip      instr VGPRs    LDS waves  shader and constants"
WIDTHS = (1, 8, PREFILL)
# These follow from the other constants and the chip.
IMPLIED = re.compile(r" (UNIT_\w+|CODEBOOK_\w+|EXCHANGED|SIDE|CORE_DEPTH)=\d+")

type Pipelines = dict[tuple[str, str], Pipeline]  # by chip and name


def pipelines_of(cases: list[Case], compiled: dict[str, Parts]) -> Pipelines:
    return {
        (case.board.chip, IMPLIED.sub("", name)): pipeline
        for case in cases
        for part in compiled[case.name].values()
        for name, pipeline in part.pipelines.items()
    }


def read_baseline() -> dict[tuple[str, str], Counts]:
    rows = [line.split(maxsplit=5) for line in BASELINE.read_text().splitlines()[1:]]
    return {(row[0], row[5]): Counts(*map(int, row[1:5])) for row in rows}


def baseline_text(pipelines: Pipelines) -> str:
    def in_order(key: tuple[str, str]) -> tuple[str, str, list[int]]:
        return key[0], pipelines[key].shader, list(pipelines[key].constants.values())[1:]

    rows = [
        "{} {:7} {:5} {:6} {:5}  {}".format(key[0], *rules.counts(pipelines[key]), key[1])
        for key in sorted(sorted(pipelines), key=in_order)
    ]
    return "\n".join([HEADING, *rows, ""])


def cost(parts: Parts, width: int) -> float:
    """The worst of the layers' products. Routed ones count if they hold all the rows."""
    return max(
        rules.cost(product.pipeline, width)
        for stage in parts["layer", width].stages
        for product in stage
        if rules.is_tiled(product.pipeline) and product.columns >= min(width, projection.ITEM_ROWS)
    )


def cost_table(cases: list[Case], compiled: dict[str, Parts]) -> list[list[str]]:
    def cell(case: str) -> str:
        parts = compiled.get(case)
        return " / ".join(f"{cost(parts, width):.2f}" for width in WIDTHS) if parts else ""

    models = {case.model.name: case.model for case in cases}
    return [["Weights", "gfx1013", "gfx1151"]] + [
        [name, cell(f"gfx1013 bc250 {name}"), cell(f"gfx1151 strix-halo {name}")]
        for name, model in models.items()
        if model.widths or not model.shape.experts[0]
    ]


def markdown(table: list[list[str]]) -> str:
    rows = [f"| {' | '.join(row)} |\n" for row in table]
    return "".join([rows[0], "|---" * len(table[0]) + "|\n", *rows[1:]])


def rewrite_page(tables: list[str]) -> None:
    page = PAGE.read_text()
    for table in tables:
        old = re.compile(re.escape(table.splitlines()[0]) + r"\n(\|.*\n)*")
        page, found = old.subn(table, page)
        assert found == 1, f"{PAGE} lacks a table's heading"
    PAGE.write_text(page)


def bound_faults(compiled: dict[str, Parts]) -> Iterator[str]:
    for case in rules.BOUNDS.keys() & compiled.keys():
        for width, bound in rules.BOUNDS[case].items():
            found = cost(compiled[case], width)
            print(f"{case} at width {width}: {found:.3f} instructions; the bound is {bound:.3f}")
            if found > bound:
                yield f"{case} is over its bound at width {width}"


def profile_faults(compiled: dict[str, Parts]) -> Iterator[str]:
    for profile, meant in rules.MEANT.items():
        used = pipelines_of([case for case in CASES if case.profile == profile], compiled).values()
        for shader, opcode in sorted(meant):
            if not any(p.shader.startswith(shader) and p.opcodes.starting(opcode) for p in used):
                yield f"{profile}: no {shader} pipeline uses {opcode}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", default="", help="cases whose 'CHIP PROFILE MODEL' has this text")
    choice.add_argument("--rewrite", action="store_true", help="renew the baseline and the docs")
    given = parser.parse_args()
    cases = [case for case in CASES if given.only in case.name]
    if not cases:
        parser.error(f"the cases are {', '.join(case.name for case in CASES)}")
    compiled = compile_all(cases)
    pipelines = pipelines_of(cases, compiled)
    tables = [markdown(cost_table(cases, compiled)), markdown(projection.table(compiled))]
    if given.rewrite:
        BASELINE.write_text(baseline_text(pipelines))
        rewrite_page(tables)
    print(baseline_text(pipelines))
    print(f"Vector instructions per weight and column, at widths {WIDTHS}\n{tables[0]}")
    print(f"Projected tokens a second: alone / 8 streams / prefill\n{tables[1]}")

    baseline = read_baseline()
    faults = [*bound_faults(compiled), *([] if given.only else profile_faults(compiled))] + [
        f"{' '.join(key)}: {fault}"
        for key, pipeline in sorted(pipelines.items())
        for fault in rules.faults(pipeline, baseline.get(key))
    ]
    print(f"\n{len(pipelines)} pipelines; their code is in {LISTINGS}", flush=True)
    if faults:
        advice = "To accept a rise, run `make isa ISA=--rewrite` and say why in the commit."
        sys.exit("\n".join([*(f"FAIL {fault}" for fault in faults), advice]))


if __name__ == "__main__":
    main()

"""Compiles the 27B's pipelines for faked AMD chips, prints their counts and checks them."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from image.models.gguf_file import Type
from tests.bench import random_model
from tests.isa import listing, rules
from tests.isa.listing import Pipeline
from tests.isa.rules import PREFILL, Counts
from tests.static.faked import BC250, BUILD, NO_SHADER_RAN, STRIX_HALO, Board, Machine

BASELINE = Path(__file__).with_name("baseline.txt")
HEADING = "chip      instr VGPRs    LDS waves  shader and constants"
WIDTHS = (1, 4, 8, PREFILL)


@dataclass
class Case:
    board: Board
    profile: str
    rotated: bool
    meant: set[str]  # the instructions that its ternary products must use between them
    pipelines: dict[str, Pipeline] = field(default_factory=dict)
    ternary: dict[int, list[Pipeline]] = field(default_factory=dict)  # by width

    @property
    def name(self) -> str:
        return f"{self.board.chip}-{self.profile}-{'rotated' if self.rotated else 'unrotated'}"


CASES = [
    Case(BC250, "bc250", True, {"v_msad_u8"}),
    Case(BC250, "bc250", False, {"v_msad_u8"}),
    Case(STRIX_HALO, "strix-halo", True, {"v_dot4", "v_wmma"}),
    Case(STRIX_HALO, "strix-halo", False, {"v_dot4", "v_wmma"}),
    Case(STRIX_HALO, "generic", True, {"v_dot4"}),  # two bits a weight, not five trits a byte
]


def compile_case(case: Case, models: Path) -> None:
    model = models / f"{case.rotated}.gguf"
    if not model.exists():  # four layers have every kind of op
        random_model.write(model, "27B", Type.PQ2_0, rotated=case.rotated, layers=4, hollow=True)
    root = BUILD / "isa" / case.name
    shutil.rmtree(root, ignore_errors=True)
    machine, listings = Machine(root, case.board), root / "listings"
    listings.mkdir()
    flags = ("--device", "gpu", "--board", case.profile, "--prefill", PREFILL, "--batch", 64)
    log = machine.run("bench", model, *flags).stderr
    if NO_SHADER_RAN not in log:
        sys.exit(f"{case.name} did not get as far as submitting:\n{log}")
    for path in listings.glob("* *"):
        case.pipelines[path.name] = listing.parse(path.name, path.read_text())
    for line in set((listings / "widths").read_text().splitlines()):
        width, name = line.split(" ", 1)
        case.ternary.setdefault(int(width), []).append(case.pipelines[name])


def read_baseline() -> dict[tuple[str, str], Counts]:
    rows = [line.split(maxsplit=5) for line in BASELINE.read_text().splitlines()[1:]]
    return {(row[0], row[5]): Counts(*map(int, row[1:5])) for row in rows}


def table(pipelines: dict[tuple[str, str], Pipeline]) -> str:
    def in_order(key: tuple[str, str]) -> tuple[str, str, list[int]]:
        return key[0], pipelines[key].shader, list(pipelines[key].constants.values())

    rows = [
        "{} {:7} {:5} {:6} {:5}  {}".format(key[0], *rules.counts(pipelines[key]), key[1])
        for key in sorted(pipelines, key=in_order)
    ]
    return "\n".join([HEADING, *rows, ""])


def costs(case: Case) -> dict[int, float]:
    """Where a width has a pipeline for each shape of matrix, the worst."""
    return {w: max(rules.cost(pipeline, w) for pipeline in case.ternary[w]) for w in WIDTHS}


def bounds(case: Case) -> dict[int, float]:
    trits = case.ternary[1][0].constants["PACKING"] == rules.PACKING_TRITS
    return rules.BOUNDS[case.board.chip] if case.rotated and not trits else {}


def print_costs(cases: list[Case]) -> None:
    print("Ternary inner loop: vector instructions per weight and column (bound)")
    print(f"{'columns':30}", *(f"{width:<13}" for width in WIDTHS))
    for case in cases:
        limits = {width: f"({bound:.3f})" for width, bound in bounds(case).items()}
        cells = [f"{cost:.3f} {limits.get(width, ''):7}" for width, cost in costs(case).items()]
        print(f"{case.name:30}", *cells)


def case_faults(case: Case) -> Iterator[str]:
    used = {rules.product(pipeline)[0] for each in case.ternary.values() for pipeline in each}
    for opcode in case.meant - used:
        yield f"{case.name}: no ternary product uses {opcode}"
    for width, bound in bounds(case).items():
        if (cost := costs(case)[width]) > bound:
            yield f"{case.name}: {cost:.3f} instructions at width {width}, over {bound:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", default="", help="the cases whose names hold this text")
    choice.add_argument("--rewrite", action="store_true", help="make these counts the baseline")
    given = parser.parse_args()
    cases = [case for case in CASES if given.only in case.name]
    if not cases:
        parser.error(f"the cases are {', '.join(case.name for case in CASES)}")
    with tempfile.TemporaryDirectory() as models:
        for case in cases:
            compile_case(case, Path(models))

    pipelines = {(c.board.chip, name): p for c in cases for name, p in c.pipelines.items()}
    if given.rewrite:
        BASELINE.write_text(table(pipelines))
    print(table(pipelines))
    print_costs(cases)
    baseline = read_baseline()
    faults = [fault for case in cases for fault in case_faults(case)] + [
        f"{' '.join(key)}: {fault}"
        for key, pipeline in sorted(pipelines.items())
        for fault in rules.faults(pipeline, baseline.get(key))
    ]
    print(f"\n{len(pipelines)} pipelines; their code is in {BUILD}/isa/*/listings", flush=True)
    if faults:
        advice = "To accept a rise, run `make isa ISA=--rewrite` and say why in the commit."
        sys.exit("\n".join([*(f"FAIL {fault}" for fault in faults), advice]))


if __name__ == "__main__":
    main()

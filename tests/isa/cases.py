"""Which models are compiled for which boards, and the compiling."""

import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from image.models.gguf_file import Type
from tests.bench import random_blocks, random_model
from tests.bench.shapes import SHAPES, Shape
from tests.isa import listing, steps
from tests.isa.rules import PREFILL
from tests.static.faked import BC250, BUILD, NO_SERIAL, STRIX_HALO, Board, Machine

LISTINGS, PROFILES = BUILD / "isa", BUILD.parent / "board/profiles"
# With room for every model. Navi 10 has the BC-250's instructions, and Strix Point Strix Halo's.
GFX1013 = replace(BC250, gtt=STRIX_HALO.gtt, ram=STRIX_HALO.ram)
CHIPS = {"bc250": GFX1013, "rdna1": GFX1013, "strix-halo": STRIX_HALO, "strix-point": STRIX_HALO}


@dataclass(frozen=True)
class Model:
    name: str
    shape: Shape
    rotated: bool = True
    widths: tuple[int, ...] = ()  # all, unless given


@dataclass(frozen=True)
class Case:
    model: Model
    profile: str
    board: Board
    two_bits: bool = False  # a weight, where the profile has five trits a byte

    @property
    def name(self) -> str:
        return f"{self.board.chip} {self.profile} {self.model.name}{'-two-bit' * self.two_bits}"

    @property
    def profile_text(self) -> str:
        text = (PROFILES / f"{self.profile}.ini").read_text()
        return text.replace("trits yes", "trits no") if self.two_bits else text


def all_in(kind: Type) -> Model:
    """One layer of Qwen3-Coder's widths, so that the format is embedded, routed and not."""
    shape = replace(SHAPES["coder"], mix={"": kind}, layers=1, experts=(4, 2), vocabulary=2048)
    return Model(kind.name, shape, widths=(1, 8, PREFILL))


BONSAI = Model("27B", SHAPES["27B"])
MODELS = [
    BONSAI,
    Model("27B-unrotated", SHAPES["27B"], rotated=False),
    *(Model(name, shape) for name, shape in SHAPES.items() if shape.experts[0]),
    *map(all_in, [*random_blocks.LAYOUTS, Type.F16, Type.BF16, Type.F32]),
]
CASES = [Case(model, profile, board) for model in MODELS for profile, board in CHIPS.items()]
CASES.append(Case(BONSAI, "strix-halo", STRIX_HALO, two_bits=True))


@cache
def pipeline_named(chip: str, name: str) -> listing.Pipeline:
    return listing.parse(name, (LISTINGS / chip / name).read_text())


def compile_case(case: Case, model: Path) -> steps.Parts:
    """A pipeline that an earlier case compiled for the chip is read from its listing."""
    folder = LISTINGS / case.board.chip
    folder.mkdir(parents=True, exist_ok=True)
    environment = {"FAKE_GPU_LISTINGS": str(folder), "FAKE_GPU_PROFILE": case.profile_text}
    if case.model.widths:
        environment["FAKE_GPU_WIDTHS"] = "".join(f" {width} " for width in case.model.widths)
    flags = ("--device", "gpu", "--prefill", PREFILL, "--batch", 64)
    with tempfile.TemporaryDirectory() as root:
        machine = Machine(Path(root), case.board, "trivet-listing").kill_jobs()
        result = machine.run("bench", model, *flags, **environment)
    if NO_SERIAL not in result.stderr:
        sys.exit(f"{case.name} did not get as far as submitting:\n{result.stderr}")
    return steps.parse(result.stdout, partial(pipeline_named, case.board.chip))


def compile_all(cases: list[Case]) -> dict[str, steps.Parts]:
    shutil.rmtree(LISTINGS, ignore_errors=True)
    compiled = {}
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            model = Path(folder) / f"{case.model.name}.gguf"
            if not model.exists():
                print(f"compiling for {case.model.name}", file=sys.stderr)
                random_model.write(model, case.model.shape, rotated=case.model.rotated, hollow=True)
                random_blocks.ring.cache_clear()
            compiled[case.name] = compile_case(case, model)
    return compiled

"""Reads what tests/static/listings.c printed: the launches and barriers of each width of step."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.isa.listing import Pipeline


@dataclass(frozen=True)
class Product:
    inputs: int
    outputs: int  # of one expert, where it has them
    experts: int
    passes: int
    pipeline: Pipeline

    @property
    def columns(self) -> int:
        """In all its passes. A routed launch takes experts that at most this many rows chose."""
        return self.passes * self.pipeline.constants["COLUMNS"]


@dataclass
class Part:
    """The layers of a step, or its head and sampler."""

    stages: list[list[Product]] = field(default_factory=list)  # each ends with a barrier
    pipelines: dict[str, Pipeline] = field(default_factory=dict)


type Parts = dict[tuple[str, int], Part]  # by "layer" or "head", and width


def parse(text: str, pipeline_named: Callable[[str], Pipeline]) -> Parts:
    parts: Parts = {}
    stage: list[Product] = []
    for line in text.splitlines():
        kind, _, rest = line.partition(" ")
        if kind in ("layer", "head"):
            part = parts.setdefault((kind, int(rest)), Part())
        elif kind == "barrier":
            part.stages.append(stage)
            stage = []
        else:
            *sizes, name = rest.split(" ", 4 if kind == "product" else 0)
            part.pipelines[name] = pipeline = pipeline_named(name)
            if sizes:
                inputs, outputs, experts, passes = map(int, sizes)
                stage.append(Product(inputs, outputs, experts, passes, pipeline))
    return parts

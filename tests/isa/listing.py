"""Reads what tests/static/listings.c wrote: statistics, then ACO's final program in blocks."""

import re
from collections import Counter
from dataclasses import dataclass

VECTOR_OPCODE = re.compile(r"(?:^\s*|= |:: )(v_\w+)", re.MULTILINE)


class Opcodes(Counter[str]):
    """Vector instructions. Each half of a dual-issue pair counts as one."""

    def starting(self, start: str) -> int:
        return sum(count for opcode, count in self.items() if opcode.startswith(start))


@dataclass(frozen=True)
class Pipeline:
    name: str
    shader: str
    constants: dict[str, int]
    statistics: dict[str, int]
    loops: list[Opcodes]  # one turn of each


def find_loops(program: str) -> list[Opcodes]:
    """A loop runs from a block to the last one that jumps back to it, and takes every branch."""
    pieces = re.split(r"^BB(\d+)$", program, flags=re.MULTILINE)
    blocks = dict(zip(map(int, pieces[1::2]), pieces[2::2], strict=True))
    loops = []
    for first, text in blocks.items():
        sources = text.partition("linear preds:")[2].partition("/")[0]
        last = max(map(int, re.findall(r"\d+", sources)), default=-1)
        if last >= first:
            body = "".join(text for number, text in blocks.items() if first <= number <= last)
            loops.append(Opcodes(VECTOR_OPCODE.findall(body)))
    return loops


def parse(name: str, text: str) -> Pipeline:
    head, _, program = text.partition("\n\n")
    statistics = {key: int(value) for key, value in re.findall(r"(.+): (\d+)", head)}
    counted = sum(1 for line in program.splitlines() if VECTOR_OPCODE.search(line))
    if counted != statistics["VALU"]:
        raise ValueError(f"{name}: read {counted} vector instructions of {statistics['VALU']}")
    constants = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", name)}
    return Pipeline(name, name.split()[0], constants, statistics, find_loops(program))

"""Reads what tests/static/listings.c wrote: statistics, then ACO's final program in blocks."""

import re
from collections import Counter
from dataclasses import dataclass

VECTOR_OPCODE = re.compile(r"[\t ](v_\w+)")


class Opcodes(Counter[str]):
    """Vector instructions. Each half of a dual-issue pair counts as one."""

    def starting(self, *starts: str) -> int:
        return sum(count for opcode, count in self.items() if opcode.startswith(starts))


@dataclass(frozen=True)
class Pipeline:
    name: str
    shader: str
    constants: Counter[str]  # zero for any that is not named
    statistics: dict[str, int]
    opcodes: Opcodes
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
    constants = Counter({key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", name)})
    opcodes = Opcodes(VECTOR_OPCODE.findall(program))
    return Pipeline(name, name.split()[0], constants, statistics, opcodes, find_loops(program))

"""Reads ACO's final program: the machine's instructions in numbered blocks."""

import re
from collections import Counter
from dataclasses import dataclass

# Multiply-adds that one lane of 32 does in one instruction, by the start of its name.
PRODUCTS = {"v_msad_u8": 4, "v_dot4": 4, "v_wmma": 16 * 16 * 16 // 32}
VECTOR_OPCODE = re.compile(r"(?:^\s*|= |:: )(v_\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Loop:
    opcodes: Counter[str]  # of one turn; each half of a dual instruction counts

    def count(self, start: str) -> int:
        return sum(n for opcode, n in self.opcodes.items() if opcode.startswith(start))

    @property
    def products(self) -> int:
        return sum(self.count(start) * each for start, each in PRODUCTS.items())


def vector_lines(program: str) -> int:
    """What the driver calls VALU, to prove that the listing was understood."""
    return sum(1 for line in program.splitlines() if VECTOR_OPCODE.search(line))


def loops(program: str) -> list[Loop]:
    """A loop runs from a block to the last one that jumps back to it, and takes every branch."""
    pieces = re.split(r"^BB(\d+)$", program, flags=re.MULTILINE)
    blocks = dict(zip(map(int, pieces[1::2]), pieces[2::2], strict=True))
    found = []
    for first, text in blocks.items():
        sources = text.partition("linear preds:")[2].partition("/")[0]
        last = max(map(int, re.findall(r"\d+", sources)), default=-1)
        if last >= first:
            body = "".join(text for number, text in blocks.items() if first <= number <= last)
            found.append(Loop(Counter(VECTOR_OPCODE.findall(body))))
    return found

"""Prints kernels/format_codebooks.c from the tables of the gguf package."""

import numpy as np
from gguf import quants

HEADING = """\
// The tables that are part of the IQ and MXFP4 formats, written out by tests/model/codebooks.py.
// They come from llama.cpp's gguf package: MIT licence, copyright (c) 2023 Georgi Gerganov.
#include "kernels/format_blocks.h"

// A word is eight signed bytes, the lowest first.
// clang-format off"""


def tables() -> dict[str, np.ndarray]:
    """[entry, width], by the name of the format."""
    found = {}
    for kind in (quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S):
        kind.init_grid()
        found[kind.__name__] = np.asarray(kind.grid, np.int8).reshape(kind.grid_shape)
    for plain in (quants.IQ4_NL, quants.MXFP4):
        found[plain.__name__] = np.array(plain.kvalues, np.int8)[:, None]
    return found


def main() -> None:
    print(HEADING)
    for name, table in tables().items():
        words, prefix = table.ravel().view("<u8"), name.lower()
        print(f"\nstatic const uint64_t {prefix}[] = {{")
        for at in range(0, len(words), 4):
            print("   ", *(f"0x{word:016x}," for word in words[at : at + 4]))
        fields = f"{len(table)}, {table.shape[1]}, (const int8_t *){prefix}"
        print(f"}};\nconst struct codebook {prefix}_codebook = {{{fields}}};")


if __name__ == "__main__":
    main()

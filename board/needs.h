// What a board needs of Linux. docs/selftest.md has the sources.
#pragma once

#include "board/board.h"

enum { NEEDS_MAX = 4 };

// Returns how many are not met, and says of each what was found and what to do. `release` is as
// `uname -r` prints it.
uint32_t needs_unmet(const struct card *card, const char *release, struct error unmet[NEEDS_MAX]);

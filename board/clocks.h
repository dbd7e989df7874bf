// The BC-250's clock and voltage. Its driver takes any pair, safe or not, so only these are
// offered.
#pragma once

#include "board/board.h"

// In the order of the words of --clocks.
enum clocks { CLOCKS_UNTOUCHED, CLOCKS_STOCK, CLOCKS_COOL, CLOCKS_FAST, CLOCKS_FASTEST };

// Lasts until the next setting or reboot. Needs root.
bool clocks_set(const struct card *card, enum clocks clocks, struct error *error);

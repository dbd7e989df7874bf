// The 16 compute units that a BC-250's firmware leaves idle.
#pragma once

#include "board/board.h"

// Lasts until reboot. Call it while the GPU has no work. Needs root, debugfs and no kernel
// lockdown.
bool extra_units_enable(const struct card *card, struct error *error);

// Back to the firmware's 24, on the same terms.
bool extra_units_disable(const struct card *card, struct error *error);

// Turns a generation's penalties and biases into the adjustments of its next draw. They are worked
// out from the tokens each time, so a paused or resumed request has no state to restore.
#pragma once

#include "kernels/step.h"
#include "runtime/engine/protocol.h"

// Returns their count. `places` has an entry for each token of the vocabulary: scratch that is zero
// before and after.
uint32_t penalties_list(struct adjustment adjustments[static ADJUSTMENTS_MAX],
                        const struct generation *generation, const uint32_t *tokens,
                        uint16_t *places);

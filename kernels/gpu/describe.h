// Writes what varies between steps where the recorded commands will find it.
#pragma once

#include "kernels/gpu/layout.h"

// What the host must remember of a slot's recurrent state.
struct slot_record {
    uint32_t settled; // positions that the stored state covers
    uint32_t tail;
};

void describe_step(const struct layout *layout, uint32_t spread, struct slot_record *slots,
                   const struct step *step);

void describe_draws(const struct layout *layout, const struct draw *draws, uint32_t count);

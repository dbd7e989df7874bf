// Writes weights in the shaders' tiles; shaders/interface.h has the layouts.
#pragma once

#include "kernels/format.h"

// Fills one lane of a row of tiles from a row as the file stores it. False if the row holds a
// weight of +2, which only PACKING_CODES can express.
bool pack_trits(uint8_t *tiles, uint32_t lane, uint32_t packing, const struct matrix *matrix,
                const uint8_t *stored);

// The same for a block format. The last unit is filled with zeros.
void pack_units(uint8_t *tiles, uint32_t lane, uint32_t unit_bytes, const uint8_t *stored,
                size_t bytes);

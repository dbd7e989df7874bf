// Carries weights to the GPU, repacking them on the way, one window at a time.
#pragma once

#include "kernels/gpu/bank.h"

enum cargo_kind {
    CARGO_FLOATS,
    CARGO_TURNS, // a rope's frequencies, as store.comp wants them
    CARGO_CODEBOOK,
    CARGO_BIASES,
    CARGO_WEIGHTS,
};

struct cargo {
    enum cargo_kind kind;
    const void *source; // floats, a codebook, or for the last two kinds a bank
    uint64_t bytes, address;
};

// Whether the two would put the same bytes on the GPU, as a tied head and its embedding do.
bool cargo_equal(const struct cargo *a, const struct cargo *b);

// A codebook as the shaders see it: CODEBOOK_ENTRIES, and its bytes.
uint32_t cargo_codebook_entries(const struct codebook *codebook);
uint64_t cargo_codebook_bytes(const struct codebook *codebook);

bool cargo_upload(struct gpu *gpu, struct pool *pool, const struct cargo *cargo, uint32_t count,
                  uint32_t packing, struct error *error);

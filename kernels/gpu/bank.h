// A bank is the rows of neighbouring parts of a projection that one launch can multiply.
#pragma once

#include "kernels/gpu/method.h"
#include "kernels/op.h"

struct bank {
    const struct projection_part *parts;
    uint32_t part_count;
    uint32_t inputs, outputs;
    uint32_t first_output; // among the projection's
    uint32_t scales;       // for each 128 ternary weights; 0 if the rows stay in the file's format
    uint32_t hadamard;     // the block of the rotation that its input needs, or 0
    uint32_t group;        // activations that share a scale; 0 if they stay f32
    uint64_t weights;      // on the device
};

static inline enum topic bank_topic(const struct bank *bank)
{
    return bank->scales ? TOPIC_TERNARY : TOPIC_DENSE;
}

// Returns how many banks the projection makes.
uint32_t banks_of(struct bank banks[PROJECTION_PARTS_MAX], const struct projection *projection);

uint64_t bank_bytes(const struct bank *bank, uint32_t packing);

// The bytes of one column of its input.
uint64_t bank_feed_bytes(const struct bank *bank, uint32_t product);

// Repacks and copies the weights, a window at a time. `progress` counts bank_bytes, and may be
// NULL.
struct progress;
bool bank_upload(struct gpu *gpu, struct pool *pool, const struct bank *bank, uint32_t packing,
                 struct progress *progress, struct error *error);

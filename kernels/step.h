// One pass through the model: rows of any number of sequences, and the draws that follow it.
#pragma once

#include "runtime/base/common.h"
#include "runtime/base/limits.h"

// Consecutive positions of one sequence. A step has at most one run for a slot.
//
// The last `pending` rows are not committed to recurrent state. The slot's next run accepts as many
// of them as lie before its own `position`. Position 0 starts a new sequence in the slot.
struct run {
    uint32_t slot;
    uint32_t position; // of the first row
    uint32_t rows;
    uint32_t pending;
    const uint32_t *pages; // pages[p / PAGE_TOKENS] holds position p, up to the run's last
};

struct step {
    uint32_t run_count;
    const struct run *runs; // their rows lie end to end, in this order
    uint32_t row_count;
    const uint32_t *tokens;      // [row_count]
    uint32_t output_count;       // may be 0
    const uint32_t *output_rows; // the rows whose logits are wanted, rising
};

// logit = (logit > 0 ? logit / repetition : logit * repetition) + bias
struct adjustment {
    uint32_t token;
    float repetition, bias;
};

// How to choose a token from one output's logits l, after the adjustments:
//
//  1. With temperature 0 or top_k 1: the largest, and of equals the lowest token. Otherwise
//  2. keep the top_k largest (0 keeps all); then the fewest largest of those that hold top_p of
//     their softmax; then those with exp(l - max) >= min_p. A logit equal to a kept one is kept.
//  3. Take the kept token with the largest l / temperature - log(-log(u)), where u is
//     ((draw_hash(seed, position, token) >> 9) + 0.5) / 2^23.
//
// The noise depends on nothing else, so batching and restarts change no token.
struct draw {
    float temperature, top_p, min_p;
    uint32_t top_k;
    uint64_t seed;
    uint32_t position; // of the token being chosen
    uint32_t adjustment_count;
    const struct adjustment *adjustments; // no token twice
};

static inline uint32_t draw_mix(uint32_t bits)
{
    bits = (bits ^ (bits >> 16)) * 0x7feb352dU;
    bits = (bits ^ (bits >> 15)) * 0x846ca68bU;
    return bits ^ (bits >> 16);
}

// The part of the hash that all tokens of a draw share.
static inline uint32_t draw_key(uint64_t seed, uint32_t position)
{
    return draw_mix(draw_mix(draw_mix((uint32_t)seed + 1) + (uint32_t)(seed >> 32)) + position);
}

static inline uint32_t draw_hash(uint64_t seed, uint32_t position, uint32_t token)
{
    return draw_mix(draw_mix(token + 1) ^ draw_key(seed, position));
}

// Chooses a token as `struct draw` lays down, in time linear in the vocabulary.
#pragma once

#include "kernels/step.h"

#define SAMPLER_NO_TOKEN UINT32_MAX

struct candidate {
    uint32_t token;
    float logit, weight;
};

// Adjusts `logits` in place, and needs room for as many `candidates`. Returns SAMPLER_NO_TOKEN if
// the logits hold a NaN or have no finite maximum.
uint32_t sampler_draw(float *logits, uint32_t vocabulary, const struct draw *draw,
                      struct candidate *candidates);

// How well a model predicts given tokens.
#pragma once

#include "runtime/engine/runner.h"

#include <stdio.h>

struct score_job {
    const uint32_t *tokens;
    uint32_t count;
    uint32_t window; // each run of this many tokens is a sequence of its own
    uint32_t batch;  // the most tokens in a step
    FILE *logits;    // takes a row of f32 for each token; may be NULL
};

struct score {
    uint32_t predictions; // one for each token but a window's first
    double surprise;      // the sum of -log p over them
};

// What the runner must be loaded with.
struct demand score_demand(const struct score_job *job);

bool score_measure(struct runner *runner, const struct score_job *job, struct score *score,
                   struct error *error);

// Prefill and decode rates, measured through the same steps as the service takes.
#pragma once

#include "runtime/engine/runner.h"

struct bench_cell {
    bool decode;              // else prefill
    uint32_t tokens, streams; // `tokens` for each stream
    uint32_t depth;           // tokens that each stream holds before the clock starts
};

// What the runner must be loaded with.
struct demand bench_demand(const struct runner *runner, const struct bench_cell *cells,
                           uint32_t count);

// Warms up, then gives the median of `repeats` timings, in tokens a second over all streams.
bool bench_measure(struct runner *runner, const struct bench_cell *cell, uint32_t repeats,
                   double *rate, struct error *error);

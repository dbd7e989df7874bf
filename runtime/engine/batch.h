// Builds one step, run by run. The scheduler, the benchmark and the scorer all go through it.
#pragma once

#include "kernels/executor.h"

struct batch {
    struct step step;
    struct run runs[SLOTS_MAX];
    uint32_t tokens[STEP_ROWS_MAX], output_rows[STEP_ROWS_MAX];
};

void batch_begin(struct batch *batch);

// How many of `wanted` rows from `position` may join the step before its attention would take too
// long for one submission. The first prompt always gets one.
uint32_t batch_rows_within_reach(const struct batch *batch, const struct executor *executor,
                                 uint32_t position, uint32_t wanted);

// `tokens` has one for each row of the run. The last `outputs` rows give logits.
void batch_add(struct batch *batch, struct run run, const uint32_t *tokens, uint32_t outputs);

// Runs the step to its end, and chooses one token for each output.
bool batch_sample(const struct batch *batch, struct executor *executor, const struct draw *draws,
                  uint32_t *chosen, struct error *error);

// Builds one step, run by run. The scheduler, the benchmark and the scorer all go through it.
#pragma once

#include "kernels/executor.h"

struct batch {
    struct step step;
    struct run runs[SLOTS_MAX];
    uint32_t tokens[STEP_ROWS_MAX], output_rows[STEP_ROWS_MAX];
};

void batch_begin(struct batch *batch);

// `tokens` has one for each row of the run. The last `outputs` rows give logits.
void batch_add(struct batch *batch, struct run run, const uint32_t *tokens, uint32_t outputs);

// Runs the step to its end, and chooses one token for each output.
bool batch_sample(const struct batch *batch, struct executor *executor, const struct draw *draws,
                  uint32_t *chosen, struct error *error);

// What the self-test needs of a loaded GPU executor: its ops one at a time, and a way to start
// over.
#pragma once

#include "kernels/gpu/executor.h"

// Runs a step through the embedding and op `index` alone, with the pipelines that the executor's
// method now gives a whole step. `read_logits` and `sample` may follow the head. Any other op
// writes the residual stream of each row to `streams`.
bool alone_run(struct gpu_executor *self, struct pool *pool, const struct step *step,
               uint32_t index, float *streams, struct error *error);

// Gives back the memory and the commands, so that `load` may be called again.
void alone_unload(struct gpu_executor *self);

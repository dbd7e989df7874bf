#include "runtime/engine/batch.h"

#include <assert.h>
#include <string.h>

void batch_begin(struct batch *batch)
{
    batch->step = (struct step){
        .runs = batch->runs,
        .tokens = batch->tokens,
        .output_rows = batch->output_rows,
    };
}

uint32_t batch_rows_within_reach(const struct batch *batch, const struct executor *executor,
                                 uint32_t position, uint32_t wanted)
{
    if (!executor->reach_max || !wanted)
        return wanted;
    uint64_t room = executor->reach_max;
    bool has_prompt = false;
    for (const struct run *run = batch->runs; run < batch->runs + batch->step.run_count; run++) {
        room -= LESSER(room, (uint64_t)run->rows * (run->position + run->rows));
        has_prompt |= run->rows > 1;
    }
    return (uint32_t)LESSER(wanted, GREATER(room / (position + wanted), !has_prompt));
}

void batch_add(struct batch *batch, struct run run, const uint32_t *tokens, uint32_t outputs)
{
    struct step *step = &batch->step;
    assert(step->run_count < SLOTS_MAX && step->row_count + run.rows <= STEP_ROWS_MAX);
    assert(run.rows > 0 && outputs <= run.rows);
    batch->runs[step->run_count++] = run;
    memcpy(batch->tokens + step->row_count, tokens, run.rows * sizeof *tokens);
    step->row_count += run.rows;
    for (uint32_t row = step->row_count - outputs; row < step->row_count; row++)
        batch->output_rows[step->output_count++] = row;
}

bool batch_sample(const struct batch *batch, struct executor *executor, const struct draw *draws,
                  uint32_t *chosen, struct error *error)
{
    if (!executor->methods->forward(executor, &batch->step, error))
        return false;
    if (batch->step.output_count == 0)
        return executor->methods->wait(executor, error);
    return executor->methods->sample(executor, draws, chosen, error);
}

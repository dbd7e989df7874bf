#include "runtime/check/score.h"

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/engine/batch.h"
#include "runtime/engine/pages.h"

#include <errno.h>
#include <math.h>
#include <string.h>

struct scoring {
    const struct score_job *job;
    struct executor *executor;
    uint32_t vocabulary;
    const uint32_t *pages;
    float *logits;
    struct batch batch;
    struct score score;
};

struct demand score_demand(const struct score_job *job)
{
    uint32_t window = LESSER(job->window, job->count), rows = LESSER(job->batch, window);
    return (struct demand){
        .slots = 1,
        .context = window,
        .sequence = window,
        .rows = rows,
        .outputs = rows,
        .remedy = "--window or --batch",
    };
}

static double log_sum_exp(const float *logits, uint32_t count)
{
    float largest = logits[0];
    for (uint32_t i = 1; i < count; i++)
        largest = GREATER(largest, logits[i]);
    double sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += expf(logits[i] - largest);
    return largest + log(sum);
}

// Scores `rows` tokens from `first` on, in a window that stops before `end`.
static bool score_step(struct scoring *scoring, uint32_t first, uint32_t rows, uint32_t end,
                       struct error *error)
{
    const struct score_job *job = scoring->job;
    struct executor *executor = scoring->executor;
    struct run run = {.position = first % job->window, .rows = rows, .pages = scoring->pages};
    batch_add(&scoring->batch, run, job->tokens + first, rows);
    if (!executor->methods->forward(executor, &scoring->batch.step, error))
        return false;
    for (uint32_t at = first; at < first + rows; at++) {
        float *logits = scoring->logits;
        if (!executor->methods->read_logits(executor, at - first, logits, error))
            return false;
        if (job->logits && !fwrite(logits, scoring->vocabulary * sizeof *logits, 1, job->logits))
            return FAIL(error, "cannot write the logits: %s", strerror(errno));
        double total = log_sum_exp(logits, scoring->vocabulary);
        if (!isfinite(total))
            return FAIL(error, "the logits after token %u are not finite; is the model damaged?",
                        at + 1);
        if (at + 1 < end) {
            scoring->score.predictions++;
            scoring->score.surprise += total - logits[job->tokens[at + 1]];
        }
    }
    return true;
}

bool score_measure(struct runner *runner, const struct score_job *job, struct score *score,
                   struct error *error)
{
    struct arena arena = {0};
    struct scoring scoring = {
        .job = job,
        .executor = runner->executor,
        .vocabulary = runner->model.ops.vocabulary,
        .pages = pages_in_order(&arena, runner->plan.capacity.pages),
        .logits = TAKE(&arena, float, runner->model.ops.vocabulary),
    };
    struct progress progress = progress_begin("scoring", job->count);
    bool done = true;
    for (uint32_t first = 0; done && first < job->count;) {
        uint32_t end = LESSER(ROUND_UP(first + 1, job->window), job->count);
        batch_begin(&scoring.batch);
        uint32_t rows = batch_rows_within_reach(
            &scoring.batch, runner->executor, first % job->window, LESSER(job->batch, end - first));
        double started = clock_seconds();
        done = score_step(&scoring, first, rows, end, error);
        care_rest(&runner->care, started);
        progress_advance(&progress, rows);
        first += rows;
    }
    arena_free(&arena);
    *score = scoring.score;
    return done;
}

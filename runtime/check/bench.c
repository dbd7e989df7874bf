#include "runtime/check/bench.h"

#include "runtime/base/clock.h"
#include "runtime/engine/batch.h"
#include "runtime/engine/pages.h"

#include <stdlib.h>

enum { WARM_DECODE_TOKENS = 8 };

static const double WARM_SECONDS = 1;

// The streams of one cell, each in the slot of its own number.
struct streams {
    struct runner *runner;
    struct batch batch;
    uint32_t *pages; // 0, 1, 2 and so on; each stream has `pages_each` of them
    uint32_t pages_each;
    uint32_t last_tokens[SLOTS_MAX];
};

static uint32_t pages_for(const struct bench_cell *cell)
{
    return DIVIDE_UP(cell->depth + cell->tokens, PAGE_TOKENS);
}

struct demand bench_demand(const struct runner *runner, const struct bench_cell *cells,
                           uint32_t count)
{
    struct demand demand = {
        .rows = runner_step_rows(runner),
        .remedy = "--depth, --batch or --prefill",
    };
    for (const struct bench_cell *cell = cells; cell < cells + count; cell++) {
        uint64_t context = (uint64_t)cell->streams * pages_for(cell) * PAGE_TOKENS;
        demand.slots = demand.outputs = GREATER(demand.slots, cell->streams);
        demand.sequence = GREATER(demand.sequence, cell->depth + cell->tokens);
        demand.context = GREATER(demand.context, (uint32_t)context);
    }
    return demand;
}

// Bonsai 2's recommended sampling, so that the sampler does its usual work.
static struct draw draw_at(uint32_t stream, uint32_t position)
{
    return (struct draw){
        .temperature = 1,
        .top_k = 20,
        .top_p = 0.95F,
        .seed = stream,
        .position = position,
    };
}

static struct run run_at(const struct streams *streams, uint32_t stream, uint32_t position,
                         uint32_t rows)
{
    return (struct run){
        .slot = stream,
        .position = position,
        .rows = rows,
        .pages = streams->pages + (size_t)stream * streams->pages_each,
    };
}

// Tokens differ by stream and position, as equal rows would flatter caches and expert routing.
static uint32_t varied_token(const struct streams *streams, uint32_t stream, uint32_t position)
{
    return draw_hash(stream, position, 0) % streams->runner->model.ops.vocabulary;
}

static bool take_step(struct streams *streams, const struct draw *draws, uint32_t *chosen,
                      struct error *error)
{
    double started = clock_seconds();
    if (!batch_sample(&streams->batch, streams->runner->executor, draws, chosen, error))
        return false;
    care_rest(&streams->runner->care, started);
    return true;
}

// Reads a prompt, and draws the token that follows it.
static bool prefill(struct streams *streams, uint32_t stream, uint32_t position, uint32_t count,
                    struct error *error)
{
    for (uint32_t end = position + count; position < end;) {
        batch_begin(&streams->batch);
        uint32_t rows =
            batch_rows_within_reach(&streams->batch, streams->runner->executor, position,
                                    LESSER(end - position, streams->runner->plan.capacity.rows));
        uint32_t tokens[STEP_ROWS_MAX];
        for (uint32_t row = 0; row < rows; row++)
            tokens[row] = varied_token(streams, stream, position + row);
        batch_add(&streams->batch, run_at(streams, stream, position, rows), tokens,
                  position + rows == end);
        position += rows;
        struct draw draw = draw_at(stream, position);
        if (!take_step(streams, &draw, &streams->last_tokens[stream], error))
            return false;
    }
    return true;
}

static bool decode(struct streams *streams, const struct bench_cell *cell, struct error *error)
{
    for (uint32_t position = cell->depth; position < cell->depth + cell->tokens; position++) {
        struct draw draws[SLOTS_MAX];
        batch_begin(&streams->batch);
        for (uint32_t stream = 0; stream < cell->streams; stream++) {
            batch_add(&streams->batch, run_at(streams, stream, position, 1),
                      &streams->last_tokens[stream], 1);
            draws[stream] = draw_at(stream, position + 1);
        }
        if (!take_step(streams, draws, streams->last_tokens, error))
            return false;
    }
    return true;
}

// Recurrent state cannot be wound back, so every timing fills its depth anew.
static bool time_cell(struct streams *streams, const struct bench_cell *cell, double *seconds,
                      struct error *error)
{
    for (uint32_t stream = 0; stream < cell->streams; stream++) {
        streams->last_tokens[stream] = varied_token(streams, stream, 0);
        if (!prefill(streams, stream, 0, cell->depth, error))
            return false;
    }
    double start = clock_seconds();
    bool done = cell->decode ? decode(streams, cell, error)
                             : prefill(streams, 0, cell->depth, cell->tokens, error);
    *seconds = clock_seconds() - start;
    return done;
}

// The least work that meets every width of step that the cell has.
static struct bench_cell warm_up_for(struct bench_cell cell, uint32_t rows)
{
    uint32_t enough = cell.decode ? WARM_DECODE_TOKENS : rows + cell.tokens % rows;
    cell.tokens = LESSER(cell.tokens, enough);
    cell.depth = 0;
    return cell;
}

static int compare_seconds(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

bool bench_measure(struct runner *runner, const struct bench_cell *cell, uint32_t repeats,
                   double *rate, struct error *error)
{
    struct arena arena = {0};
    struct streams streams = {
        .runner = runner,
        .pages = pages_in_order(&arena, runner->plan.capacity.pages),
        .pages_each = pages_for(cell),
    };
    double seconds[BENCH_REPEATS_MAX] = {0};
    struct bench_cell warm_up = warm_up_for(*cell, runner->plan.capacity.rows);
    // A GPU that has waited for its weights and shaders takes a while to raise its clock.
    double warm_at = clock_seconds() + (runner->budget.gpu && !runner->warm ? WARM_SECONDS : 0);
    runner->warm = true;
    bool done;
    do
        done = time_cell(&streams, &warm_up, seconds, error);
    while (done && clock_seconds() < warm_at);
    for (uint32_t repeat = 0; done && repeat < repeats; repeat++)
        done = time_cell(&streams, cell, &seconds[repeat], error);
    arena_free(&arena);
    if (!done)
        return false;
    qsort(seconds, repeats, sizeof *seconds, compare_seconds);
    double median = (seconds[(repeats - 1) / 2] + seconds[repeats / 2]) / 2;
    *rate = (double)cell->tokens * cell->streams / median;
    return true;
}

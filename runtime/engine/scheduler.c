#include "runtime/engine/scheduler.h"

#include "runtime/engine/batch.h"
#include "runtime/engine/pages.h"
#include "runtime/engine/penalties.h"

#include <assert.h>
#include <math.h>

// While some stream is being answered, prompts fill a step only so far that its pause stays this
// short. The time is predicted, not measured, so that equal traffic is cut into equal steps.
static const double PAUSE_SECONDS = 0.25;

// Where that would leave fewer rows, prompts would crawl: each step reads every weight.
enum { SHARED_ROWS_LEAST = 128 };
_Static_assert(SHARED_ROWS_LEAST > SLOTS_MAX, "prompts must advance beside any number of answers");

struct request {
    struct generation generation; // its token_count grows with the answer
    uint32_t slot;
    uint32_t *tokens;
    uint32_t received;       // tokens; fewer than token_count only while the prompt arrives
    uint32_t computed;       // positions that the KV pages and the slot's state hold
    struct page_table table; // empty while it waits or is paused
    struct adjustment adjustments[ADJUSTMENTS_MAX];
};

struct scheduler {
    struct executor *executor;
    uint32_t slots, sequence, vocabulary;
    uint32_t rows, shared_rows; // of a step without and with answers
    struct page_pool pool;
    uint16_t *penalty_places;

    // The live requests, oldest first, and after them the vacant ones.
    struct request *requests[SLOTS_MAX];
    uint32_t live;

    // The step being built. Output i is drawn for askers[i].
    struct batch batch;
    struct draw draws[SLOTS_MAX];
    struct request *askers[SLOTS_MAX];
};

uint64_t scheduler_memory(uint32_t slots, uint32_t sequence, uint32_t vocabulary)
{
    uint64_t numbers = (uint64_t)sequence + DIVIDE_UP(sequence, PAGE_TOKENS);
    return sizeof(struct scheduler) + CONTEXT_MAX / PAGE_TOKENS * sizeof(uint32_t) +
           vocabulary * sizeof(uint16_t) +
           slots * (sizeof(struct request) + numbers * sizeof(uint32_t));
}

static uint32_t shared_rows(const struct executor *executor, uint32_t most)
{
    uint32_t rows = SHARED_ROWS_LEAST;
    while (rows < most && executor->row_seconds > 0 &&
           2 * rows * executor->row_seconds <= PAUSE_SECONDS)
        rows *= 2;
    return LESSER(rows, most);
}

struct scheduler *scheduler_open(struct arena *arena, struct executor *executor,
                                 const struct plan *plan, uint32_t vocabulary)
{
    const struct capacity *capacity = &plan->capacity;
    assert(capacity->rows >= capacity->slots && capacity->outputs >= capacity->slots);
    struct scheduler *scheduler = TAKE(arena, struct scheduler, 1);
    *scheduler = (struct scheduler){
        .executor = executor,
        .slots = capacity->slots,
        .rows = capacity->rows,
        .shared_rows = shared_rows(executor, capacity->rows),
        .sequence = plan->sequence,
        .vocabulary = vocabulary,
        .pool = {pages_in_order(arena, capacity->pages), capacity->pages},
        .penalty_places = TAKE(arena, uint16_t, vocabulary),
    };
    for (uint32_t slot = 0; slot < capacity->slots; slot++) {
        struct request *request = scheduler->requests[slot] = TAKE(arena, struct request, 1);
        request->slot = slot;
        request->tokens = TAKE(arena, uint32_t, plan->sequence);
        request->table.pages = TAKE(arena, uint32_t, capacity->sequence_pages);
    }
    return scheduler;
}

// Arrivals and departures

static struct request *request_with(const struct scheduler *scheduler, uint64_t id)
{
    for (uint32_t age = 0; age < scheduler->live; age++)
        if (scheduler->requests[age]->generation.id == id)
            return scheduler->requests[age];
    return NULL;
}

static void pause_request(struct scheduler *scheduler, struct request *request)
{
    pages_release(&scheduler->pool, &request->table);
    request->computed = 0;
}

static void retire(struct scheduler *scheduler, struct request *request)
{
    pause_request(scheduler, request);
    uint32_t age = 0;
    while (scheduler->requests[age] != request)
        age++;
    for (scheduler->live--; age < scheduler->live; age++)
        scheduler->requests[age] = scheduler->requests[age + 1];
    scheduler->requests[age] = request;
}

static bool sampling_is_sound(const struct sampling *sampling)
{
    float sum = sampling->temperature + sampling->top_p + sampling->min_p + sampling->repetition +
                sampling->presence + sampling->frequency;
    return isfinite(sum) && sampling->temperature >= 0 && sampling->repetition > 0;
}

static bool can_serve(const struct scheduler *scheduler, const struct generation *generation)
{
    if (generation->prompt_count == 0 || generation->token_count < generation->prompt_count ||
        generation->token_count >= scheduler->sequence ||
        generation->token_count - generation->prompt_count >= generation->answer_limit ||
        generation->stop_count > STOP_TOKENS_MAX || generation->bias_count > BIASES_MAX)
        return false;
    for (uint32_t i = 0; i < generation->bias_count; i++)
        if (generation->biases[i].token >= scheduler->vocabulary ||
            !isfinite(generation->biases[i].amount))
            return false;
    return sampling_is_sound(&generation->sampling);
}

static bool start(struct scheduler *scheduler, const struct generation *generation)
{
    if (scheduler->live == scheduler->slots || !can_serve(scheduler, generation))
        return false;
    struct request *request = scheduler->requests[scheduler->live++];
    request->generation = *generation;
    request->received = 0;
    return true;
}

static bool receive(const struct scheduler *scheduler, struct request *request,
                    const struct order *order)
{
    if (order->token_count > request->generation.token_count - request->received)
        return false;
    for (uint32_t i = 0; i < order->token_count; i++) {
        if (order->tokens[i] >= scheduler->vocabulary)
            return false;
        request->tokens[request->received++] = order->tokens[i];
    }
    return true;
}

bool scheduler_obey(struct scheduler *scheduler, const struct order *order)
{
    struct request *request = request_with(scheduler, order->id);
    if (!request) // the rest of a refused request, or the cancel of a finished one, needs nothing
        return order->kind != ORDER_START || start(scheduler, &order->generation);
    if (order->kind == ORDER_TOKENS && receive(scheduler, request, order))
        return true;
    retire(scheduler, request);
    return order->kind == ORDER_CANCEL;
}

void scheduler_forget_all(struct scheduler *scheduler)
{
    while (scheduler->live > 0)
        retire(scheduler, scheduler->requests[scheduler->live - 1]);
}

// Pages

static bool has_arrived(const struct request *request)
{
    return request->received == request->generation.token_count;
}

static bool is_admitted(const struct request *request)
{
    return request->table.count > 0;
}

// The youngest may be the request itself.
static void grow(struct scheduler *scheduler, struct request *request)
{
    uint32_t lacking = pages_lacking(&request->table, request->received);
    for (uint32_t age = scheduler->live; is_admitted(request); age--) {
        if (lacking <= scheduler->pool.free_count) {
            pages_take(&scheduler->pool, &request->table, lacking);
            return;
        }
        pause_request(scheduler, scheduler->requests[age - 1]);
    }
}

static void share_pages(struct scheduler *scheduler)
{
    uint32_t admitted = 0;
    for (uint32_t age = 0; age < scheduler->live; age++) {
        grow(scheduler, scheduler->requests[age]);
        admitted += is_admitted(scheduler->requests[age]);
    }
    for (uint32_t age = 0; age < scheduler->live; age++) {
        struct request *request = scheduler->requests[age];
        if (is_admitted(request) || !has_arrived(request))
            continue;
        // A page stays free for each of the others, or a prompt might be read only to be dropped.
        uint32_t lacking = pages_lacking(&request->table, request->received);
        if (lacking + admitted > scheduler->pool.free_count)
            break;
        pages_take(&scheduler->pool, &request->table, lacking);
        admitted++;
    }
}

// Steps

static uint32_t rows_wanted(const struct request *request)
{
    return is_admitted(request) ? request->received - request->computed : 0;
}

static void add_run(struct scheduler *scheduler, struct request *request, uint32_t rows)
{
    bool draws = rows == rows_wanted(request);
    if (draws) {
        const struct sampling *sampling = &request->generation.sampling;
        uint32_t output = scheduler->batch.step.output_count;
        scheduler->askers[output] = request;
        scheduler->draws[output] = (struct draw){
            .temperature = sampling->temperature,
            .top_p = sampling->top_p,
            .min_p = sampling->min_p,
            .top_k = sampling->top_k,
            .seed = sampling->seed,
            .position = request->received,
            .adjustment_count = penalties_list(request->adjustments, &request->generation,
                                               request->tokens, scheduler->penalty_places),
            .adjustments = request->adjustments,
        };
    }
    struct run run = {
        .slot = request->slot,
        .position = request->computed,
        .rows = rows,
        .pages = request->table.pages,
    };
    batch_add(&scheduler->batch, run, request->tokens + request->computed, draws);
    request->computed += rows;
}

// Every answer gets its row, and prompts share what is left, oldest first.
static void fill_step(struct scheduler *scheduler)
{
    const struct step *step = &scheduler->batch.step;
    batch_begin(&scheduler->batch);
    for (uint32_t age = 0; age < scheduler->live; age++)
        if (rows_wanted(scheduler->requests[age]) == 1)
            add_run(scheduler, scheduler->requests[age], 1);
    uint32_t room = step->row_count ? scheduler->shared_rows : scheduler->rows;
    for (uint32_t age = 0; age < scheduler->live; age++) {
        struct request *request = scheduler->requests[age];
        uint32_t rows =
            batch_rows_within_reach(&scheduler->batch, scheduler->executor, request->computed,
                                    LESSER(rows_wanted(request), room - step->row_count));
        if (rows > 0)
            add_run(scheduler, request, rows);
    }
}

static struct event accept_token(struct scheduler *scheduler, struct request *request,
                                 uint32_t token)
{
    struct generation *generation = &request->generation;
    struct event event = {generation->id, token, FINISH_NONE};
    request->tokens[request->received++] = token;
    generation->token_count++;
    if (generation->token_count == scheduler->sequence ||
        generation->token_count - generation->prompt_count == generation->answer_limit)
        event.finish = FINISH_LENGTH;
    for (uint32_t i = 0; i < generation->stop_count; i++)
        if (generation->stops[i] == token)
            event.finish = FINISH_STOP;
    if (event.finish != FINISH_NONE)
        retire(scheduler, request);
    return event;
}

bool scheduler_busy(const struct scheduler *scheduler)
{
    for (uint32_t age = 0; age < scheduler->live; age++)
        if (has_arrived(scheduler->requests[age]))
            return true;
    return false;
}

bool scheduler_step(struct scheduler *scheduler, struct event events[static SLOTS_MAX],
                    uint32_t *event_count, struct error *error)
{
    share_pages(scheduler);
    fill_step(scheduler);
    assert(scheduler->batch.step.row_count > 0);
    uint32_t chosen[SLOTS_MAX];
    if (!batch_sample(&scheduler->batch, scheduler->executor, scheduler->draws, chosen, error))
        return false;
    *event_count = scheduler->batch.step.output_count;
    for (uint32_t i = 0; i < *event_count; i++) {
        if (chosen[i] >= scheduler->vocabulary) // a sick GPU may write anything
            return FAIL(error, "%s chose token %u, which the model does not have",
                        scheduler->executor->device, chosen[i]);
        events[i] = accept_token(scheduler, scheduler->askers[i], chosen[i]);
    }
    return true;
}

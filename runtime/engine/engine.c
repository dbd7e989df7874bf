#include "runtime/engine/engine.h"

#include "runtime/base/clock.h"
#include "runtime/base/pulse.h"
#include "runtime/engine/scheduler.h"
#include "runtime/watch/link.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

// So that /health does not speak well of a GPU that died while it was idle.
static const double PROBE_SECONDS = 1;

struct engine {
    struct executor *executor;
    struct scheduler *scheduler;
    struct care *care;
    int link, channel; // to watch, and to the front or -1
    double worked_at;
};

struct demand engine_demand(const struct runner *runner, const struct settings *settings,
                            uint64_t front_bytes)
{
    uint32_t pool = settings->context ? settings->context : CONTEXT_MAX;
    uint32_t sequence = LESSER(runner->model.context_length, pool);
    return (struct demand){
        .slots = settings->slots,
        .context = settings->context,
        .sequence = sequence,
        .rows = runner_step_rows(runner),
        .outputs = settings->slots,
        .service_bytes =
            front_bytes + scheduler_memory(settings->slots, sequence, runner->model.ops.vocabulary),
        .remedy = "--context or --slots",
    };
}

// The requests of the old channel went with its front.
static void change_channel(struct engine *engine, int channel)
{
    if (engine->channel >= 0)
        close(engine->channel);
    engine->channel = channel;
    scheduler_forget_all(engine->scheduler);
}

static void hear_watch(struct engine *engine)
{
    struct status status;
    int channel;
    while (link_read_status(engine->link, &status, &channel))
        if (channel >= 0)
            change_channel(engine, channel);
}

static void hear_front(struct engine *engine)
{
    struct order order;
    int result;
    while ((result = protocol_read_order(engine->channel, &order)) > 0) {
        struct event refusal = {.id = order.id, .finish = FINISH_REFUSED};
        if (!scheduler_obey(engine->scheduler, &order))
            protocol_write_events(engine->channel, &refusal, 1);
    }
    if (result < 0)
        change_channel(engine, -1);
}

static bool take_step(struct engine *engine, struct error *error)
{
    struct event events[SLOTS_MAX];
    uint32_t count;
    double started = clock_seconds();
    if (!scheduler_step(engine->scheduler, events, &count, error))
        return false;
    protocol_write_events(engine->channel, events, count);
    engine->worked_at = clock_seconds();
    unsigned milliseconds = (unsigned)(1000 * (engine->worked_at - started));
    if (milliseconds > pulse->longest_step_milliseconds)
        pulse->longest_step_milliseconds = milliseconds;
    pulse->steps++;
    pulse->tokens += count;
    care_rest(engine->care, started);
    return true;
}

static bool probe_if_idle(struct engine *engine, struct error *error)
{
    struct executor *executor = engine->executor;
    if (!executor->methods->probe || clock_seconds() - engine->worked_at < PROBE_SECONDS)
        return true;
    engine->worked_at = clock_seconds();
    return executor->methods->probe(executor, error);
}

// Every order that has come is read before each step, so a cancel waits for one step at most. A
// step waits for room in the channel, so that a silent front does not silence the engine.
static bool take_turn(struct engine *engine, struct error *error)
{
    struct pollfd polls[] = {
        {engine->channel, scheduler_busy(engine->scheduler) ? POLLIN | POLLOUT : POLLIN, 0},
        {engine->link, POLLIN, 0},
    };
    poll(polls, COUNT_OF(polls), PULSE_MILLISECONDS);
    pulse_beat();
    if (polls[0].revents & ~POLLOUT)
        hear_front(engine);
    if (polls[1].revents)
        hear_watch(engine);
    if ((polls[0].revents & POLLOUT) && scheduler_busy(engine->scheduler))
        return take_step(engine, error);
    return probe_if_idle(engine, error);
}

bool engine_serve(struct runner *runner, int link, struct error *error)
{
    const struct plan *plan = &runner->plan;
    struct arena arena = {0};
    struct engine engine = {
        .scheduler = scheduler_open(&arena, runner->executor, plan, runner->model.ops.vocabulary),
        .executor = runner->executor,
        .care = &runner->care,
        .worked_at = clock_seconds(),
        .link = link,
        .channel = -1,
    };
    struct offer offer = {
        .slots = plan->capacity.slots,
        .context = plan->sequence,
    };
    snprintf(offer.device, sizeof offer.device, "%s", runner->executor->device);
    arenas_seal();
    link_ready(link, &offer);
    while (take_turn(&engine, error))
        continue;
    arena_free(&arena);
    return false;
}

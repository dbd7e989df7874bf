#include "runtime/front/jobs.h"

#include <poll.h>
#include <unistd.h>

// Requests are admitted into a third of it, which leaves the rest for answers to grow into.
enum { HEAP_BYTES = 3 * QUEUE_BYTES_MAX };

uint64_t jobs_memory(void)
{
    return HEAP_BYTES;
}

void jobs_open(struct jobs *jobs, struct arena *arena, const struct served *served)
{
    jobs->served = served;
    jobs->heap = heap_take(arena, HEAP_BYTES);
    jobs->channel = -1;
}

bool jobs_have_engine(const struct jobs *jobs)
{
    return jobs->channel >= 0 &&
           (jobs->status.health == HEALTH_OK || jobs->status.health == HEALTH_DEGRADED);
}

// No start is sent while a cancel waits, so there are never more of those than slots.
static void leave_engine(struct jobs *jobs, struct job *job)
{
    if (job->state == JOB_RUNNING)
        jobs->cancels[jobs->cancel_count++] = job->generation.id;
    if (jobs->starting == job)
        jobs->starting = NULL;
    job->state = JOB_ENDED;
}

void jobs_remove(struct jobs *jobs, struct job *job)
{
    leave_engine(jobs, job);
    buffer_clear(&job->tokens);
    buffer_clear(&job->answer.text);
    job->state = JOB_FREE;
}

// Clients know an overflow by these very words, and shorten their history when they see them.
static bool check_context(const struct jobs *jobs, size_t prompt_count, struct refusal *refusal)
{
    uint32_t context = jobs->status.offer.context;
    if (context && prompt_count >= context)
        return REFUSE(refusal, 400, "context_length_exceeded", NULL,
                      "This model's maximum context length is %u tokens. The prompt has %zu "
                      "tokens, which leaves no room for an answer.",
                      context, prompt_count);
    return true;
}

static struct job *find_room(struct jobs *jobs, struct refusal *refusal)
{
    struct job *vacant = NULL;
    uint32_t live = 0;
    for (struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++) {
        live += job->state != JOB_FREE;
        if (!vacant && job->state == JOB_FREE)
            vacant = job;
    }
    if (live < jobs->status.offer.slots + QUEUE_MAX)
        return vacant;
    (void)REFUSE(refusal, 429, "queue_full", NULL,
                 "the queue is at its limit of %d requests; try again shortly", QUEUE_MAX);
    return NULL;
}

static void describe(struct generation *generation, const struct served *served,
                     const struct request *request)
{
    uint32_t limit = request->max_tokens ? request->max_tokens : CONTEXT_MAX;
    generation->answer_limit = served->max_tokens ? LESSER(limit, served->max_tokens) : limit;
    generation->prompt_count = generation->token_count = (uint32_t)request->token_count;
    generation->sampling = request->sampling;
    generation->stop_count =
        request->ignore_end ? 0 : tokenizer_ends(served->tokenizer, generation->stops);
    generation->bias_count = request->bias_count;
    memcpy(generation->biases, request->biases, request->bias_count * sizeof(struct bias));
}

struct job *jobs_add(struct jobs *jobs, const struct request *request, double now,
                     struct refusal *refusal)
{
    struct job *job =
        check_context(jobs, request->token_count, refusal) ? find_room(jobs, refusal) : NULL;
    if (!job)
        return NULL;
    struct span prompt = {(const char *)request->tokens, request->token_count * sizeof(uint32_t)};
    job->tokens = buffer_make(&jobs->heap, NULL, 0);
    if (!jobs->heap.used || jobs->heap.used + prompt.size <= QUEUE_BYTES_MAX)
        buffer_add(&job->tokens, prompt);
    if (!job->tokens.size) {
        (void)REFUSE_NO_ROOM(refusal);
        return NULL;
    }
    const struct served *served = jobs->served;
    describe(&job->generation, served, request);
    job->generation.id = ++jobs->last_id;
    answer_begin(&job->answer, &jobs->heap,
                 request->kind == PROMPT_CHAT ? chat_thought(&served->format, &request->chat)
                                              : THOUGHT_NONE,
                 &request->stops);
    job->state = JOB_WAITING;
    job->fits = jobs->status.offer.context > 0;
    job->finish = FINISH_NONE;
    job->refusal.status = 0;
    job->arrived = now;
    job->losses = 0;
    return job;
}

static void lose_engine(struct jobs *jobs, double now)
{
    close(jobs->channel);
    jobs->channel = -1;
    jobs->down_since = now;
    jobs->starting = NULL;
    jobs->cancel_count = 0;
    for (struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++) {
        if (job->state != JOB_RUNNING)
            continue;
        job->state = ++job->losses < ENGINE_LOSSES_MAX ? JOB_WAITING : JOB_ENDED;
        if (job->state == JOB_ENDED)
            (void)REFUSE(
                &job->refusal, 500, "engine_lost", NULL,
                "the engine failed %d times in a row on this request; see the server's log",
                ENGINE_LOSSES_MAX);
    }
}

void jobs_set_status(struct jobs *jobs, const struct status *status, int channel, double now)
{
    jobs->status = *status;
    if (channel < 0)
        return;
    if (jobs->channel >= 0)
        lose_engine(jobs, now);
    jobs->channel = channel;
}

static void add_text(struct answer *answer, const struct tokenizer *tokenizer, uint32_t token)
{
    if (tokenizer_is_control(tokenizer, token))
        answer_add_control(answer, tokenizer_bytes(tokenizer, token));
    else
        answer_add(answer, tokenizer_bytes(tokenizer, token));
}

static void take_event(struct jobs *jobs, struct job *job, struct event event)
{
    if (event.finish != FINISH_NONE)
        job->state = JOB_ENDED; // the engine has freed the slot itself
    if (event.finish == FINISH_REFUSED) {
        leave_engine(jobs, job);
        (void)REFUSE(&job->refusal, 400, "invalid_value", NULL,
                     "the engine cannot run this request: a token id or a setting is out of range");
        return;
    }
    job->losses = 0;
    job->generation.token_count++;
    buffer_add(&job->tokens, (struct span){(const char *)&event.token, sizeof event.token});
    if (event.finish != FINISH_STOP)
        add_text(&job->answer, jobs->served->tokenizer, event.token);
    if (event.finish != FINISH_NONE)
        answer_end(&job->answer);
    job->finish = job->answer.phase == ANSWER_STOPPED ? FINISH_STOP : event.finish;
    if (job->tokens.full || job->answer.text.full)
        (void)REFUSE_NO_ROOM(&job->refusal);
    if (job->finish != FINISH_NONE || job->refusal.status)
        leave_engine(jobs, job);
}

void jobs_receive(struct jobs *jobs, double now)
{
    struct event events[SLOTS_MAX];
    int count = protocol_read_events(jobs->channel, events);
    if (count < 0)
        lose_engine(jobs, now);
    for (int i = 0; i < count; i++)
        for (struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++)
            if (job->state == JOB_RUNNING && job->generation.id == events[i].id)
                take_event(jobs, job, events[i]);
}

static bool may_wait(const struct jobs *jobs, struct job *job, double now)
{
    if (!check_context(jobs, job->generation.prompt_count, &job->refusal))
        return false;
    job->fits = jobs->status.offer.context > 0;
    if (jobs->status.health == HEALTH_FAILED)
        return REFUSE(&job->refusal, 503, "engine_failed", NULL,
                      "the engine has failed; see the server's log");
    if (jobs->channel < 0 && now - GREATER(job->arrived, jobs->down_since) > HOLD_SECONDS_MAX)
        return REFUSE(&job->refusal, 503, "engine_not_ready", NULL,
                      "no engine was ready within %d seconds; try again", HOLD_SECONDS_MAX);
    return true;
}

// The one that has waited longest, if a slot is free for it.
static struct job *next_to_start(struct jobs *jobs)
{
    struct job *oldest = NULL;
    uint32_t running = 0;
    for (struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++) {
        running += job->state == JOB_RUNNING;
        if (job->state == JOB_WAITING && (!oldest || job->generation.id < oldest->generation.id))
            oldest = job;
    }
    return running < jobs->status.offer.slots ? oldest : NULL;
}

// Returns false if the channel is full.
static bool send_orders(struct jobs *jobs)
{
    for (; jobs->cancel_count > 0; jobs->cancel_count--)
        if (!protocol_cancel(jobs->channel, jobs->cancels[jobs->cancel_count - 1]))
            return false;
    for (;; jobs->starting = NULL) {
        if (!jobs->starting) {
            jobs->starting = next_to_start(jobs);
            jobs->packets_sent = 0;
        }
        struct job *job = jobs->starting;
        if (!job)
            return true;
        job->state = JOB_RUNNING;
        if (!protocol_start(jobs->channel, &job->generation, (void *)job->tokens.bytes,
                            &jobs->packets_sent))
            return false;
    }
}

short jobs_dispatch(struct jobs *jobs, double now)
{
    for (struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++)
        if (job->state == JOB_WAITING && !may_wait(jobs, job, now))
            job->state = JOB_ENDED;
    return jobs->channel < 0 || send_orders(jobs) ? POLLIN : POLLIN | POLLOUT;
}

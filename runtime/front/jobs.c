#include "runtime/front/jobs.h"

#include <poll.h>
#include <unistd.h>

// Requests are admitted into a third of it, which leaves the rest for answers to grow into.
enum { HEAP_BYTES = 3 * QUEUE_BYTES_MAX };

// One loss makes nobody a suspect: most are the device's own.
enum { SUSPECT_LOSSES = 2 };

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
    return jobs->served->tokenizer && jobs->channel >= 0 &&
           (jobs->status.health == HEALTH_OK || jobs->status.health == HEALTH_DEGRADED);
}

enum health jobs_health(const struct jobs *jobs)
{
    enum health health = jobs->status.health;
    if (!jobs->served->tokenizer && health != HEALTH_STOPPING)
        return HEALTH_FAILED;
    // The front may see an engine go before watch does.
    bool stale = !jobs_have_engine(jobs) && (health == HEALTH_OK || health == HEALTH_DEGRADED);
    return stale ? HEALTH_RECOVERING : health;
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

static bool refuse_for_ending(const struct jobs *jobs, struct refusal *refusal)
{
    if (jobs->status.ending == ENDING_REBOOT)
        return REFUSE(refusal, 503, "rebooting", NULL,
                      "the machine is rebooting; send the request again when it is back");
    return REFUSE(refusal, 503, "stopping", NULL,
                  "the service is stopping; send the request again when it is back");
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
    if (jobs->status.ending && !refuse_for_ending(jobs, refusal))
        return NULL;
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
    job->rank = ++jobs->last_id;
    answer_begin(&job->answer, &jobs->heap,
                 request->kind == PROMPT_CHAT ? chat_thought(&served->format, &request->chat)
                                              : THOUGHT_NONE,
                 &request->stops);
    job->state = JOB_WAITING;
    job->fits = jobs->status.offer.context > 0;
    job->finish = FINISH_NONE;
    job->refusal.status = 0;
    job->arrived = now;
    job->losses = job->own_losses = 0;
    return job;
}

static uint32_t count_running(const struct jobs *jobs)
{
    uint32_t count = 0;
    for (const struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++)
        count += job->state == JOB_RUNNING;
    return count;
}

static void lose_engine(struct jobs *jobs, double now)
{
    close(jobs->channel);
    jobs->channel = -1;
    jobs->down_since = now;
    jobs->starting = NULL;
    jobs->cancel_count = 0;
    bool alone = count_running(jobs) == 1;
    for (struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++) {
        if (job->state != JOB_RUNNING)
            continue;
        job->losses++;
        job->own_losses += alone;
        job->state = job->own_losses < ENGINE_LOSSES_MAX ? JOB_WAITING : JOB_ENDED;
        if (job->state == JOB_ENDED) // a 5xx would have the client send it again
            (void)REFUSE(
                &job->refusal, 422, "engine_lost", NULL,
                "the engine failed %d times in a row on this request alone; see the server's log",
                ENGINE_LOSSES_MAX);
    }
}

void jobs_set_status(struct jobs *jobs, const struct status *status, int channel, double now)
{
    jobs->status = *status;
    for (struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++) {
        if (status->ending > ENDING_DRAIN &&
            (job->state == JOB_WAITING || job->state == JOB_RUNNING)) {
            refuse_for_ending(jobs, &job->refusal);
            leave_engine(jobs, job);
        }
    }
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
    job->losses = job->own_losses = 0;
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

static bool is_suspect(const struct job *job)
{
    return job->losses >= SUSPECT_LOSSES;
}

static bool goes_first(const struct job *one, const struct job *other)
{
    return is_suspect(one) == is_suspect(other) ? one->rank < other->rank : is_suspect(one);
}

// The one whose turn it is, unless a suspect has the engine.
static struct job *next_in_line(struct jobs *jobs)
{
    struct job *first = NULL;
    for (struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++) {
        if (job->state == JOB_RUNNING && is_suspect(job))
            return NULL;
        if (job->state == JOB_WAITING && (!first || goes_first(job, first)))
            first = job;
    }
    return first;
}

static void clear_engine(struct jobs *jobs)
{
    for (struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++) {
        if (job->state == JOB_RUNNING) {
            leave_engine(jobs, job);
            job->state = JOB_WAITING;
        }
    }
}

static struct job *next_to_start(struct jobs *jobs)
{
    struct job *job = next_in_line(jobs);
    if (!job || count_running(jobs) >= jobs->status.offer.slots)
        return NULL;
    job->generation.id = ++jobs->last_id; // events of an earlier start may still be on their way
    return job;
}

// Returns false if the channel is full.
static bool send_orders(struct jobs *jobs)
{
    const struct job *next = next_in_line(jobs);
    if (next && is_suspect(next))
        clear_engine(jobs);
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

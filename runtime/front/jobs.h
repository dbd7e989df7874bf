// The live requests: a queue in front of the engine's slots. Each keeps all of its tokens, so a new
// engine takes it up where the last one left it.
//
// A request that keeps seeing engines die may be the cause, or its batch-mate. It is a suspect, and
// has the engine to itself until it either gets a token or has killed enough engines alone.
#pragma once

#include "runtime/front/served.h"
#include "runtime/watch/link.h"

enum { JOBS_MAX = SLOTS_MAX + QUEUE_MAX };

struct job {
    enum { JOB_FREE, JOB_WAITING, JOB_RUNNING, JOB_ENDED } state;
    bool fits; // known once an engine has told its context
    struct answer answer;
    struct generation generation; // its id is new at each start

    // How it ended: one of these is set.
    enum finish finish;
    struct refusal refusal;

    struct buffer tokens;
    double arrived;
    uint64_t rank;               // in the order of arrival
    uint32_t losses, own_losses; // of an engine since its last token; and with no other request
};

struct jobs {
    const struct served *served;
    struct heap heap;
    struct status status;
    int channel;       // to the engine, or -1
    double down_since; // while there is none
    uint64_t last_id;

    struct job *starting; // whose start the channel has not yet taken in full
    uint32_t packets_sent;
    uint32_t cancel_count;
    uint64_t cancels[SLOTS_MAX];

    struct job all[JOBS_MAX];
};

uint64_t jobs_memory(void);
void jobs_open(struct jobs *jobs, struct arena *arena, const struct served *served);

// `request` has its tokens.
struct job *jobs_add(struct jobs *jobs, const struct request *request, double now,
                     struct refusal *refusal);

// In any state; the engine stops its work on it.
void jobs_remove(struct jobs *jobs, struct job *job);

// What watch says; `channel` is that of a new engine, or -1.
void jobs_set_status(struct jobs *jobs, const struct status *status, int channel, double now);

// Whether a request would be worked on now.
bool jobs_have_engine(const struct jobs *jobs);

// As clients are to see it.
enum health jobs_health(const struct jobs *jobs);

// Takes the tokens that the engine has sent.
void jobs_receive(struct jobs *jobs, double now);

// Fills free slots from the queue and keeps the deadlines. Returns the events to poll the channel
// for.
short jobs_dispatch(struct jobs *jobs, double now);

static inline uint32_t job_answer_tokens(const struct job *job)
{
    return job->generation.token_count - job->generation.prompt_count;
}

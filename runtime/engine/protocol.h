// What the front and the engine say to each other: token ids, never text.
//
// The channel is a SOCK_SEQPACKET pair that watch hands to both once the engine is ready. The front
// queues requests, and keeps at most `slots` of them started and neither finished nor cancelled.
// When the channel closes, the engine forgets them all and the front starts them again on the next.
#pragma once

#include "runtime/base/common.h"
#include "runtime/base/limits.h"

// Penalties look at the last `penalty_window` tokens: `repetition` at all of them, `presence` and
// `frequency` at those of the answer. kernels/step.h defines the rest.
struct sampling {
    float temperature, top_p, min_p;
    uint32_t top_k;
    uint64_t seed;
    float repetition; // 1 for none
    float presence, frequency;
    uint32_t penalty_window; // 0, or more than PENALTY_WINDOW, means PENALTY_WINDOW
};

struct bias {
    uint32_t token;
    float amount; // those of one token add up
};

// With the tokens, all that an engine needs to begin an answer or to go on with it.
struct generation {
    uint64_t id;           // the front's; never 0, and never used for another request
    uint32_t prompt_count; // at least 1
    uint32_t token_count;  // the prompt and the answer so far; below the context
    uint32_t answer_limit; // of the whole answer, so more than token_count - prompt_count
    struct sampling sampling;
    uint32_t stop_count, bias_count;
    uint32_t stops[STOP_TOKENS_MAX];
    struct bias biases[BIASES_MAX];
};

// Front to engine, one to a packet: ORDER_START, then ORDER_TOKENS until `token_count` have gone.
// ORDER_CANCEL may follow at any point, and is not answered.
enum order_kind { ORDER_START, ORDER_TOKENS, ORDER_CANCEL };

enum { ORDER_TOKENS_MAX = 2048 };

struct order {
    enum order_kind kind;
    uint32_t token_count; // of ORDER_TOKENS
    uint64_t id;
    union {
        struct generation generation;
        uint32_t tokens[ORDER_TOKENS_MAX];
    };
};

enum finish {
    FINISH_NONE,    // more will follow
    FINISH_STOP,    // `token` is one of the stop tokens
    FINISH_LENGTH,  // `token` reached the answer's limit or filled the context
    FINISH_REFUSED, // no token: the generation broke a rule of this file, or an id is unknown
};

// Engine to front, up to SLOTS_MAX to a packet. Some may still come for a cancelled id.
struct event {
    uint64_t id;
    uint32_t token;
    enum finish finish;
};

// The front's side. None of these blocks.
//
// The two senders return false when the channel is full, or closed: call again on POLLOUT. `*sent`
// is 0 for each new channel, and counts the packets that have gone.
bool protocol_start(int channel, const struct generation *generation, const uint32_t *tokens,
                    uint32_t *sent);
bool protocol_cancel(int channel, uint64_t id);

// Returns the number of events: 0 when none waits, -1 once the channel has closed.
int protocol_read_events(int channel, struct event events[static SLOTS_MAX]);

// The engine's side. Reading returns 1, 0 or -1 in the same way; writing blocks.
int protocol_read_order(int channel, struct order *order);
void protocol_write_events(int channel, const struct event *events, uint32_t count);

// Carries one job's answer to its client, whole or as a stream, in the words of a dialect.
#pragma once

#include "runtime/front/connection.h"
#include "runtime/front/jobs.h"

struct reply {
    const struct dialect *dialect;
    struct job *job; // NULL while the client waits for none
    const char *model;
    uint64_t tag; // random: names the reply
    int64_t created;
    bool stream, stream_usage, begun;
    size_t reasoning_sent, content_sent;
};

// A wire format. Each writer appends to `out`; those of a stream write whole events.
struct dialect {
    // Leaves the prompt to be tokenized.
    bool (*read)(struct request *request, struct served *served, yyjson_val *body,
                 struct refusal *refusal);

    void (*write_whole)(struct buffer *out, const struct reply *reply);
    void (*write_refusal)(struct buffer *out, const struct refusal *refusal);

    void (*stream_begin)(struct buffer *out, const struct reply *reply);
    void (*stream_text)(struct buffer *out, const struct reply *reply, struct span text,
                        bool is_reasoning);
    void (*stream_end)(struct buffer *out, const struct reply *reply); // of a refusal too
    const char *keep_alive;
};

// Sends what there is to send and the client can take. Returns true when the reply is over.
bool reply_advance(struct reply *reply, struct connection *client, double now);

void reply_refuse(const struct dialect *dialect, struct connection *client,
                  const struct refusal *refusal, double now);

// Sends what was written to client->out, or a refusal if that found no room.
void reply_written(const struct dialect *dialect, struct connection *client, int status,
                   double now);

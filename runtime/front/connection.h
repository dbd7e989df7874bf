// One HTTP/1.1 connection. It never blocks, and knows nothing of what is asked or answered.
//
//   IDLE -> HEAD -> BODY -> ASKED -> SENDING -> IDLE, or else DRAINING -> CLOSED
//
// A request that is refused early goes straight to ASKED. Any state may end in CLOSED.
#pragma once

#include "runtime/front/refusal.h"
#include "runtime/text/buffer.h"

#include <llhttp.h>

enum connection_state {
    CONNECTION_CLOSED,
    CONNECTION_IDLE,
    CONNECTION_HEAD,
    CONNECTION_BODY,
    CONNECTION_ASKED,    // the owner is to reply, or is streaming
    CONNECTION_SENDING,  // the rest of a finished reply
    CONNECTION_DRAINING, // closing with input unread would reset the connection and lose the reply
};

// What `out` holds without the heap, so that a reply or a piece of this size is always possible.
enum { SMALL_BYTES = 4096 };

struct connection {
    enum connection_state state;
    int socket;
    const char *key; // that this client must show, or NULL
    double since;    // when the client last did what the state waits for

    // The request, from ASKED on. `refusal` is set if it was malformed or too large.
    llhttp_t parser;
    struct buffer target, body;
    struct refusal refusal;
    bool authorised;

    struct buffer out; // the owner writes a reply, or a stream's next piece, here

    struct buffer name, value; // of the header being read
    struct buffer frame;       // goes before `out`: the reply's head, or a chunk's
    size_t head_bytes, sent, input_from, input_to;
    bool wants_continue, keep_alive, chunked;
    struct {
        char target[512], name[32], value[512], frame[512];
        char body[SMALL_BYTES], out[SMALL_BYTES], input[4 * SMALL_BYTES];
    } homes;
};

// Bodies and replies that are not small take memory from `heap`.
void connection_open(struct connection *client, int socket, const char *key, struct heap *heap,
                     double now);
void connection_close(struct connection *client);

// The events to poll for, and what to do with those that came, or with none: deadlines are kept
// here too.
short connection_interest(const struct connection *client);
void connection_advance(struct connection *client, short events, double now);

// Sends `out` as a JSON reply.
void connection_reply(struct connection *client, int status, double now);

// Sends `out` as a piece of an event stream. Wait for connection_is_clear() before writing each
// one.
enum { PIECE_FIRST = 1 << 0, PIECE_LAST = 1 << 1 };
void connection_send_piece(struct connection *client, unsigned place, double now);
bool connection_is_clear(const struct connection *client);

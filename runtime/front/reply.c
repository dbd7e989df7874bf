// A stream's pieces are cut from the answer only when the client has taken the last one. A slow
// reader so gets fewer, longer pieces, and costs no memory beyond the answer itself.
#include "runtime/front/reply.h"

// Escaped six-fold and wrapped in an event, this is still a small piece.
enum { PIECE_TEXT_BYTES = SMALL_BYTES / 8 };

void reply_refuse(const struct dialect *dialect, struct connection *client,
                  const struct refusal *refusal, double now)
{
    buffer_clear(&client->out);
    dialect->write_refusal(&client->out, refusal);
    connection_reply(client, refusal->status, now);
}

void reply_written(const struct dialect *dialect, struct connection *client, int status, double now)
{
    if (!client->out.full) {
        connection_reply(client, status, now);
        return;
    }
    struct refusal refusal;
    (void)REFUSE_NO_ROOM(&refusal);
    reply_refuse(dialect, client, &refusal, now);
}

// Returns false if all of this part has been sent.
static bool stream_part(struct reply *reply, struct buffer *out, bool is_reasoning)
{
    const struct answer *answer = &reply->job->answer;
    size_t *sent = is_reasoning ? &reply->reasoning_sent : &reply->content_sent;
    struct span rest =
        span_from(is_reasoning ? answer_reasoning(answer) : answer_content(answer), *sent);
    size_t size = LESSER(rest.size, (size_t)PIECE_TEXT_BYTES);
    while (size < rest.size && (rest.bytes[size] & 0xc0) == 0x80)
        size--;
    if (size)
        reply->dialect->stream_text(out, reply, span_slice(rest, 0, size), is_reasoning);
    *sent += size;
    return size > 0;
}

static bool advance_stream(struct reply *reply, struct connection *client, double now)
{
    while (client->state == CONNECTION_ASKED && connection_is_clear(client)) {
        if (stream_part(reply, &client->out, true) || stream_part(reply, &client->out, false)) {
            connection_send_piece(client, 0, now);
        } else if (reply->job->state == JOB_ENDED) {
            reply->dialect->stream_end(&client->out, reply);
            connection_send_piece(client, PIECE_LAST, now);
            return true;
        } else if (now - client->since >= SILENCE_SECONDS_MAX) {
            buffer_put(&client->out, reply->dialect->keep_alive);
            connection_send_piece(client, 0, now);
        } else {
            break;
        }
    }
    return client->state == CONNECTION_CLOSED;
}

bool reply_advance(struct reply *reply, struct connection *client, double now)
{
    const struct job *job = reply->job;
    if (client->state == CONNECTION_CLOSED)
        return true;
    if (job->refusal.status && !reply->begun) {
        reply_refuse(reply->dialect, client, &job->refusal, now);
        return true;
    }
    if (!reply->stream) {
        if (job->state != JOB_ENDED)
            return false;
        reply->dialect->write_whole(&client->out, reply);
        reply_written(reply->dialect, client, 200, now);
        return true;
    }
    // An overflow is best told by the status, but not at the price of a long silence.
    if (!reply->begun && (job->fits || now - job->arrived >= SILENCE_SECONDS_MAX)) {
        reply->begun = true;
        reply->dialect->stream_begin(&client->out, reply);
        connection_send_piece(client, PIECE_FIRST, now);
    }
    return reply->begun && advance_stream(reply, client, now);
}

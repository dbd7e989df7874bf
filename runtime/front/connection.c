#include "runtime/front/connection.h"

#include "runtime/base/limits.h"

#include <errno.h>
#include <poll.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

// A client that sends without a pause gets this many reads before the others have their turn.
enum { READS_PER_TURN = 16, DRAIN_SECONDS = 5, RETRY_SECONDS = 5 };

#define AT_HOME(heap, home) buffer_make(heap, home, sizeof(home))

static bool equal_in_any_case(struct span span, const char *string)
{
    return span.size == strlen(string) && strncasecmp(span.bytes, string, span.size) == 0;
}

// Takes a time that depends on what was shown alone.
static bool is_key(struct span shown, const char *key)
{
    char padded[KEY_BYTES_MAX + 1] = {0};
    if (shown.size > KEY_BYTES_MAX)
        return false;
    memcpy(padded, shown.bytes, shown.size);
    volatile int difference = 0;
    for (size_t i = 0, at = 0; i < sizeof padded; i++, at += key[at] != 0)
        difference |= padded[i] ^ key[at];
    return difference == 0;
}

static int on_target(llhttp_t *parser, const char *bytes, size_t size)
{
    struct connection *client = parser->data;
    buffer_add(&client->target, (struct span){bytes, size});
    return HPE_OK;
}

static int on_name(llhttp_t *parser, const char *bytes, size_t size)
{
    struct connection *client = parser->data;
    buffer_add(&client->name, (struct span){bytes, size});
    return HPE_OK;
}

static int on_value(llhttp_t *parser, const char *bytes, size_t size)
{
    struct connection *client = parser->data;
    buffer_add(&client->value, (struct span){bytes, size});
    return HPE_OK;
}

static void take_header(struct connection *client, struct span name, struct span value)
{
    while (span_ends(value, " ") || span_ends(value, "\t"))
        value.size--;
    size_t gap = span_find(value, " ");
    if (equal_in_any_case(name, "expect"))
        client->wants_continue = equal_in_any_case(value, "100-continue");
    else if (client->key && equal_in_any_case(name, "x-api-key"))
        client->authorised |= is_key(value, client->key);
    else if (client->key && equal_in_any_case(name, "authorization") && gap < value.size &&
             equal_in_any_case(span_slice(value, 0, gap), "bearer"))
        client->authorised |= is_key(span_from(value, gap + 1), client->key);
}

static int on_header_end(llhttp_t *parser)
{
    struct connection *client = parser->data;
    if (!client->name.full && !client->value.full)
        take_header(client, buffer_span(&client->name), buffer_span(&client->value));
    buffer_clear(&client->name);
    buffer_clear(&client->value);
    return HPE_OK;
}

static bool accept_body(struct connection *client, uint64_t size)
{
    if (client->target.full)
        return REFUSE(&client->refusal, 414, "request_too_large", NULL,
                      "the URL is past the limit of %zu bytes", sizeof client->homes.target);
    if (size > BODY_BYTES_MAX)
        return REFUSE_SIZE(&client->refusal, "the body", BODY_BYTES_MAX);
    return true;
}

// The callbacks below return -1 to hand the request over unfinished.
static int on_head_end(llhttp_t *parser)
{
    struct connection *client = parser->data;
    bool has_body = parser->content_length > 0 || (parser->flags & F_CHUNKED);
    // Without the key, a client gets no memory.
    if (!accept_body(client, parser->content_length) || (has_body && !client->authorised))
        return -1;
    // No other protocol is on offer, and the parser would skip the body of such a request.
    parser->upgrade = 0;
    client->state = CONNECTION_BODY;
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    if (client->wants_continue && has_body)
        send(client->socket, go_on, sizeof go_on - 1, MSG_NOSIGNAL);
    return HPE_OK;
}

static int on_body(llhttp_t *parser, const char *bytes, size_t size)
{
    struct connection *client = parser->data;
    if (!accept_body(client, client->body.size + size))
        return -1;
    buffer_add(&client->body, (struct span){bytes, size});
    return !client->body.full || REFUSE_NO_ROOM(&client->refusal) ? HPE_OK : -1;
}

static int on_end(llhttp_t *parser)
{
    struct connection *client = parser->data;
    client->keep_alive = llhttp_should_keep_alive(parser);
    return HPE_PAUSED;
}

static void await_request(struct connection *client, double now)
{
    static const llhttp_settings_t callbacks = {
        .on_url = on_target,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_header_value_complete = on_header_end,
        .on_headers_complete = on_head_end,
        .on_body = on_body,
        .on_message_complete = on_end,
    };
    llhttp_init(&client->parser, HTTP_REQUEST, &callbacks);
    client->parser.data = client;
    client->target = AT_HOME(NULL, client->homes.target);
    client->name = AT_HOME(NULL, client->homes.name);
    client->value = AT_HOME(NULL, client->homes.value);
    buffer_clear(&client->body);
    client->refusal.status = 0;
    client->head_bytes = 0;
    client->authorised = !client->key;
    client->wants_continue = client->keep_alive = false;
    client->state = CONNECTION_IDLE;
    client->since = now;
}

void connection_open(struct connection *client, int socket, const char *key, struct heap *heap,
                     double now)
{
    client->socket = socket;
    client->key = key;
    client->body = AT_HOME(heap, client->homes.body);
    client->out = AT_HOME(heap, client->homes.out);
    client->frame = AT_HOME(NULL, client->homes.frame);
    client->sent = client->input_from = client->input_to = 0;
    await_request(client, now);
}

void connection_close(struct connection *client)
{
    close(client->socket);
    buffer_clear(&client->body);
    buffer_clear(&client->out);
    client->state = CONNECTION_CLOSED;
}

// Parses the input up to the end of one request; what follows that waits for the reply.
static void parse(struct connection *client, double now)
{
    if (client->state != CONNECTION_HEAD)
        client->since = now;
    if (client->state == CONNECTION_IDLE)
        client->state = CONNECTION_HEAD;
    const char *input = client->homes.input + client->input_from;
    size_t size = client->input_to - client->input_from;
    if (client->state == CONNECTION_HEAD) {
        size = LESSER(size, HEAD_BYTES_MAX - client->head_bytes);
        client->head_bytes += size;
    }
    llhttp_errno_t result = llhttp_execute(&client->parser, input, size);
    if (result == HPE_PAUSED)
        size = (size_t)(llhttp_get_error_pos(&client->parser) - input);
    client->input_from += size;

    if (result == HPE_OK && client->state == CONNECTION_HEAD &&
        client->head_bytes == HEAD_BYTES_MAX)
        (void)REFUSE(&client->refusal, 431, "request_too_large", NULL,
                     "the headers are past the limit of %d bytes", HEAD_BYTES_MAX);
    else if (result == HPE_OK)
        return;
    else if (result != HPE_PAUSED && result != HPE_CB_HEADERS_COMPLETE && !client->refusal.status)
        (void)REFUSE(&client->refusal, 400, "invalid_http", NULL, "this is not HTTP/1.1: %s",
                     llhttp_get_error_reason(&client->parser));
    client->state = CONNECTION_ASKED;
}

static bool is_reading(const struct connection *client)
{
    return client->state != CONNECTION_CLOSED && client->state != CONNECTION_ASKED &&
           client->state != CONNECTION_SENDING;
}

static void receive(struct connection *client, bool readable, double now)
{
    for (int reads = 0; is_reading(client);) {
        if (client->input_from < client->input_to && client->state != CONNECTION_DRAINING) {
            parse(client, now);
            continue;
        }
        if (!readable || reads++ == READS_PER_TURN)
            return;
        ssize_t size = recv(client->socket, client->homes.input, sizeof client->homes.input, 0);
        if (size < 0 && errno == EAGAIN)
            return;
        client->input_from = 0;
        client->input_to = size > 0 ? (size_t)size : 0;
        if (size <= 0)
            connection_close(client);
    }
}

bool connection_is_clear(const struct connection *client)
{
    return client->frame.size + client->out.size == 0;
}

static void transmit(struct connection *client, double now)
{
    size_t framed = LESSER(client->sent, client->frame.size), rest = client->sent - framed;
    struct iovec parts[] = {{client->frame.bytes + framed, client->frame.size - framed},
                            {client->out.bytes + rest, client->out.size - rest}};
    ssize_t size =
        sendmsg(client->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    if (size < 0) {
        if (errno != EAGAIN)
            connection_close(client);
        return;
    }
    client->since = now;
    client->sent += (size_t)size;
    if (client->sent < client->frame.size + client->out.size)
        return;
    client->sent = 0;
    buffer_clear(&client->frame);
    buffer_clear(&client->out);
    if (client->state == CONNECTION_SENDING && client->keep_alive) {
        await_request(client, now);
    } else if (client->state == CONNECTION_SENDING) {
        shutdown(client->socket, SHUT_WR);
        client->state = CONNECTION_DRAINING;
    }
}

short connection_interest(const struct connection *client)
{
    // A request that came behind the last one is in hand already: a writable socket wakes us for
    // it.
    if (is_reading(client))
        return client->input_from < client->input_to && client->state == CONNECTION_IDLE ? POLLOUT
                                                                                         : POLLIN;
    // On TCP a client that has left looks like one that has only finished sending.
    bool may_have_left = client->key && client->state == CONNECTION_ASKED;
    return (short)((connection_is_clear(client) ? 0 : POLLOUT) | (may_have_left ? POLLRDHUP : 0));
}

static bool is_overdue(const struct connection *client, double now)
{
    static const int seconds[] = {
        [CONNECTION_IDLE] = IDLE_SECONDS_MAX,     [CONNECTION_HEAD] = HEAD_SECONDS_MAX,
        [CONNECTION_BODY] = STALL_SECONDS_MAX,    [CONNECTION_ASKED] = STALL_SECONDS_MAX,
        [CONNECTION_SENDING] = STALL_SECONDS_MAX, [CONNECTION_DRAINING] = DRAIN_SECONDS,
    };
    bool waits_for_us = client->state == CONNECTION_ASKED && connection_is_clear(client);
    return client->state != CONNECTION_CLOSED && !waits_for_us &&
           now - client->since > seconds[client->state];
}

void connection_advance(struct connection *client, short events, double now)
{
    bool gone = events & (POLLHUP | POLLRDHUP | POLLERR);
    if (is_reading(client))
        receive(client, gone || (events & POLLIN), now);
    else if (gone)
        connection_close(client);
    else if (events & POLLOUT)
        transmit(client, now);
    if (is_overdue(client, now))
        connection_close(client);
}

static void write_head(struct connection *client, int status, const char *type)
{
    buffer_clear(&client->body);
    buffer_print(&client->frame,
                 "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nCache-Control: no-store\r\n"
                 "X-Content-Type-Options: nosniff\r\nConnection: %s\r\n",
                 status, llhttp_status_name((llhttp_status_t)status), type,
                 client->keep_alive ? "keep-alive" : "close");
}

void connection_reply(struct connection *client, int status, double now)
{
    write_head(client, status, "application/json");
    if (status == 401)
        buffer_put(&client->frame, "WWW-Authenticate: Bearer\r\n");
    if (status == 429 || status == 503)
        buffer_print(&client->frame, "Retry-After: %d\r\n", RETRY_SECONDS);
    buffer_print(&client->frame, "Content-Length: %zu\r\n\r\n", client->out.size);
    if (client->parser.method == HTTP_HEAD)
        buffer_clear(&client->out);
    client->state = CONNECTION_SENDING;
    client->since = now;
    transmit(client, now);
}

void connection_send_piece(struct connection *client, unsigned place, double now)
{
    if (place & PIECE_FIRST) {
        // HTTP/1.0, which proxies still speak, ends a stream by closing.
        client->chunked = client->parser.http_minor > 0;
        client->keep_alive &= client->chunked;
        write_head(client, 200, "text/event-stream");
        buffer_put(&client->frame, client->chunked ? "Transfer-Encoding: chunked\r\n" : "");
        buffer_put(&client->frame, "X-Accel-Buffering: no\r\n\r\n");
    }
    if (client->chunked && client->out.size) {
        buffer_print(&client->frame, "%zx\r\n", client->out.size);
        buffer_put(&client->out, "\r\n");
    }
    if (place & PIECE_LAST) {
        buffer_put(&client->out, client->chunked ? "0\r\n\r\n" : "");
        client->state = CONNECTION_SENDING;
    }
    client->since = now;
    transmit(client, now);
}

#include "runtime/cli/client.h"

#include "runtime/text/buffer.h"

#include <errno.h>
#include <llhttp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { READ_BYTES = 16 * KIB };

// Straight after `trivet serve &` the socket may not be there yet.
enum { CONNECT_TRIES = 20, BETWEEN_TRIES_MICROSECONDS = 50000 };

struct exchange {
    client_listener *listener;
    void *context;
    struct error *error;
    bool failed; // with `error` set
    struct buffer line;
};

// Returns -1, with errno set, on failure.
static int connect_to(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (snprintf(address.sun_path, sizeof address.sun_path, "%s", path) >=
        (int)sizeof address.sun_path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    int server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (server < 0 || connect(server, (struct sockaddr *)&address, sizeof address) == 0)
        return server;
    int cause = errno;
    close(server);
    errno = cause;
    return -1;
}

// A failure shows when the reply is read, and the server may have said why.
static void send_all(int server, struct span bytes)
{
    for (ssize_t size;
         bytes.size && (size = send(server, bytes.bytes, bytes.size, MSG_NOSIGNAL)) > 0;)
        bytes = span_from(bytes, (size_t)size);
}

static int tell_listener(struct exchange *exchange, struct span data)
{
    exchange->failed = !exchange->listener(exchange->context, data, exchange->error);
    return exchange->failed ? -1 : HPE_OK;
}

static int on_body(llhttp_t *parser, const char *bytes, size_t size)
{
    struct exchange *exchange = parser->data;
    struct buffer *pending = &exchange->line;
    buffer_add(pending, (struct span){bytes, size});
    for (size_t end; (end = span_find(buffer_span(pending), "\n")) < pending->size;) {
        struct span line = span_slice(buffer_span(pending), 0, end);
        if (span_starts(line, "data: ") &&
            tell_listener(exchange, span_from(line, strlen("data: "))) != HPE_OK)
            return -1;
        buffer_drop(pending, end + 1);
    }
    return pending->full ? -1 : HPE_OK;
}

static int on_end(llhttp_t *parser)
{
    struct exchange *exchange = parser->data;
    if (exchange->line.size)
        tell_listener(exchange, buffer_span(&exchange->line));
    return HPE_PAUSED;
}

static bool read_reply(int server, struct exchange *exchange)
{
    static const llhttp_settings_t callbacks = {.on_body = on_body, .on_message_complete = on_end};
    char input[READ_BYTES], lines[2 * READ_BYTES];
    exchange->line = buffer_make(NULL, lines, sizeof lines);
    llhttp_t parser;
    llhttp_init(&parser, HTTP_RESPONSE, &callbacks);
    parser.data = exchange;
    llhttp_errno_t result = HPE_OK;
    for (ssize_t size; result == HPE_OK && (size = read(server, input, sizeof input)) > 0;)
        result = llhttp_execute(&parser, input, (size_t)size);
    exchange->line = (struct buffer){0};
    if (exchange->failed)
        return false;
    if (result == HPE_OK)
        return FAIL(exchange->error, "the service went away before it had answered; see its log");
    return result == HPE_PAUSED ||
           FAIL(exchange->error, "what listens on that socket is not Trivet; check --socket");
}

int client_connect(const char *preferred, const char *socket_path, struct error *error)
{
    for (int tries = 0; tries < CONNECT_TRIES; tries++) {
        int server = preferred ? connect_to(preferred) : -1;
        if (server < 0)
            server = connect_to(socket_path);
        if (server >= 0)
            return server;
        if (errno != ENOENT && errno != ECONNREFUSED) {
            error_set(error, "cannot connect to %s: %s", socket_path, strerror(errno));
            return -1;
        }
        usleep(BETWEEN_TRIES_MICROSECONDS);
    }
    error_set(error, "nothing serves on %s; start 'trivet serve MODEL', or give its --socket",
              socket_path);
    return -1;
}

bool client_exchange(int server, const char *route, struct span body, client_listener *listener,
                     void *context, struct error *error)
{
    char head[256];
    snprintf(head, sizeof head, "%s %s HTTP/1.1\r\nHost: trivet\r\nContent-Length: %zu\r\n\r\n",
             body.size ? "POST" : "GET", route, body.size);
    send_all(server, span_of(head));
    send_all(server, body);
    bool done = read_reply(
        server, &(struct exchange){.listener = listener, .context = context, .error = error});
    close(server);
    return done;
}

bool client_call(const char *socket_path, const char *route, struct span body,
                 client_listener *listener, void *context, struct error *error)
{
    int server = client_connect(NULL, socket_path, error);
    return server >= 0 && client_exchange(server, route, body, listener, context, error);
}

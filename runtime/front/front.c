#include "runtime/front/front.h"

#include "runtime/base/clock.h"
#include "runtime/base/pulse.h"
#include "runtime/front/routes.h"
#include "runtime/watch/privileges.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    // For bodies and replies on their way. The longest list of tokens fits, with its growth.
    TRANSIT_BYTES = 6 * BODY_BYTES_MAX,
    ACCEPTS_PER_TURN = 16,
};

_Static_assert(CONNECTIONS_MAX > JOBS_MAX, "a full queue leaves connections for /health");

// The places in the array for poll().
enum { POLL_LINK, POLL_ENGINE, POLL_UNIX, POLL_TCP, POLL_CLIENTS };

struct client {
    struct connection connection;
    struct reply reply;
};

struct front {
    const struct front_handover *handover;
    struct served served;
    struct jobs jobs;
    struct heap transit;
    uint32_t client_count; // no later client is open
    struct client clients[CONNECTIONS_MAX];
    struct pollfd polls[POLL_CLIENTS + CONNECTIONS_MAX];
};

uint64_t front_memory(const struct gguf *file)
{
    return sizeof(struct front) + TRANSIT_BYTES + served_memory(file) + jobs_memory();
}

static bool is_in_transfer(const struct connection *connection)
{
    return connection->authorised &&
           (connection->state == CONNECTION_BODY || connection->state == CONNECTION_SENDING);
}

static bool goes_before(const struct connection *one, const struct connection *other)
{
    return is_in_transfer(one) == is_in_transfer(other) ? one->since < other->since
                                                        : is_in_transfer(other);
}

// A closed place, or else that of the client with no job that has been quiet for longest. Some
// always have no job, so those who only hold connections open cannot shut others out.
static struct connection *make_room(struct front *front)
{
    struct connection *quietest = NULL;
    for (uint32_t i = 0; i < CONNECTIONS_MAX; i++) {
        struct connection *connection = &front->clients[i].connection;
        if (front->clients[i].reply.job)
            continue;
        if (connection->state == CONNECTION_CLOSED) {
            front->client_count = GREATER(front->client_count, i + 1);
            return connection;
        }
        if (!quietest || goes_before(connection, quietest))
            quietest = connection;
    }
    connection_close(quietest);
    return quietest;
}

// `key` is that of the TCP listener, or NULL.
static void accept_clients(struct front *front, int listener, const char *key, double now)
{
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket < 0)
            return;
        if (key)
            setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        connection_open(make_room(front), socket, key, &front->transit, now);
    }
}

static void wait_for_events(struct front *front, short engine_interest)
{
    while (front->client_count > 0 &&
           front->clients[front->client_count - 1].connection.state == CONNECTION_CLOSED)
        front->client_count--;
    struct pollfd *polls = front->polls;
    polls[POLL_LINK] = (struct pollfd){front->handover->link, POLLIN, 0};
    polls[POLL_ENGINE] = (struct pollfd){front->jobs.channel, engine_interest, 0};
    polls[POLL_UNIX] = (struct pollfd){front->handover->unix_listener, POLLIN, 0};
    polls[POLL_TCP] = (struct pollfd){front->handover->tcp_listener, POLLIN, 0};
    for (uint32_t i = 0; i < front->client_count; i++) {
        const struct connection *connection = &front->clients[i].connection;
        polls[POLL_CLIENTS + i] =
            connection->state == CONNECTION_CLOSED
                ? (struct pollfd){.fd = -1}
                : (struct pollfd){connection->socket, connection_interest(connection), 0};
    }
    poll(polls, POLL_CLIENTS + front->client_count, PULSE_MILLISECONDS);
    pulse_beat();
}

// Returns the events to wait for on the engine's channel.
static short take_turn(struct front *front, double now)
{
    const struct pollfd *polls = front->polls;
    if (polls[POLL_ENGINE].revents)
        jobs_receive(&front->jobs, now);
    struct status status;
    int cargo;
    while (polls[POLL_LINK].revents && link_read_status(front->handover->link, &status, &cargo))
        jobs_set_status(&front->jobs, &status, status.cargo == CARGO_CHANNEL ? cargo : -1, now);

    for (uint32_t i = 0; i < front->client_count; i++) {
        struct client *client = &front->clients[i];
        if (client->connection.state == CONNECTION_CLOSED)
            continue;
        connection_advance(&client->connection, polls[POLL_CLIENTS + i].revents, now);
        routes_advance(&front->served, &front->jobs, &client->connection, &client->reply, now);
    }
    if (polls[POLL_UNIX].revents)
        accept_clients(front, front->handover->unix_listener, NULL, now);
    if (polls[POLL_TCP].revents)
        accept_clients(front, front->handover->tcp_listener, front->handover->key, now);
    return jobs_dispatch(&front->jobs, now);
}

static bool has_ended(const struct front *front)
{
    if (!front->jobs.status.ending)
        return false;
    for (const struct client *each = front->clients; each < front->clients + front->client_count;
         each++)
        if (each->reply.job || each->connection.state == CONNECTION_SENDING)
            return false;
    return true;
}

bool front_run(const struct settings *settings, const struct front_handover *handover,
               struct error *error)
{
    struct arena arena = {0};
    struct front *front = TAKE(&arena, struct front, 1);
    if (!served_open(&front->served, &arena, settings->model, error)) {
        arena_free(&arena);
        return false;
    }
    front->handover = handover;
    front->served.max_tokens = settings->max_tokens;
    front->transit = heap_take(&arena, TRANSIT_BYTES);
    jobs_open(&front->jobs, &arena, &front->served);
    arenas_seal();
    if (!privileges_drop(error))
        return false;
    link_ready(handover->link, NULL);
    for (short interest = POLLIN; !has_ended(front); interest = take_turn(front, clock_seconds()))
        wait_for_events(front, interest);
    return true;
}

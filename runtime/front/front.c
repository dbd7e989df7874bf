#include "runtime/front/front.h"

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/base/pulse.h"
#include "runtime/front/console.h"
#include "runtime/front/port.h"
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
    CROWDED_IDLE_SECONDS = 2, // that a client may keep a lane of the serial line from others
};

_Static_assert(CONNECTIONS_MAX > JOBS_MAX + COMMANDS_MAX,
               "a full queue leaves connections for /health");

// The places in the array for poll().
enum { POLL_LINK, POLL_ENGINE, POLL_UNIX, POLL_CONTROL, POLL_TCP, POLL_CONSOLE };
enum { POLL_PORT = POLL_CONSOLE + COMMANDS_MAX, POLL_CLIENTS = POLL_PORT + PORT_POLLS };

struct client {
    struct connection connection;
    struct reply reply;
    bool may_change, is_on_line;
};

struct front {
    const struct front_handover *handover;
    struct served served;
    struct jobs jobs;
    struct heap transit;
    struct desk desk;
    struct console console;
    struct port port;
    bool has_waited;       // for an engine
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

static bool is_served(const struct front *front, const struct client *client)
{
    return client->reply.job || console_serves(&front->console, &client->connection);
}

// A closed place, or else that of the client with no job that has been quiet for longest. Some
// always have no job, so those who only hold connections open cannot shut others out.
static struct client *make_room(struct front *front)
{
    struct client *quietest = NULL;
    for (uint32_t i = 0; i < CONNECTIONS_MAX; i++) {
        struct client *client = &front->clients[i];
        if (is_served(front, client))
            continue;
        if (client->connection.state == CONNECTION_CLOSED) {
            front->client_count = GREATER(front->client_count, i + 1);
            return client;
        }
        if (!quietest || goes_before(&client->connection, &quietest->connection))
            quietest = client;
    }
    connection_close(&quietest->connection);
    return quietest;
}

// `key` is the one that a client on TCP must show, or NULL.
static struct client *admit(struct front *front, int socket, const char *key, double now)
{
    struct client *client = make_room(front);
    connection_open(&client->connection, socket, key, &front->transit, now);
    client->may_change = client->is_on_line = false;
    return client;
}

static void accept_clients(struct front *front, int place, double now)
{
    for (int i = 0; i < ACCEPTS_PER_TURN && front->polls[place].revents; i++) {
        int socket = accept4(front->polls[place].fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket < 0)
            return;
        const char *key = place == POLL_TCP ? front->handover->key : NULL;
        if (key)
            setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        admit(front, socket, key, now)->may_change = place == POLL_CONTROL;
    }
}

static void accept_from_line(struct front *front, double now)
{
    const char *key;
    bool may_change;
    for (int socket; (socket = port_accept(&front->port, &key, &may_change)) >= 0;) {
        struct client *client = admit(front, socket, key, now);
        client->may_change = may_change;
        client->is_on_line = true;
    }
    for (uint32_t i = 0; i < front->client_count && port_is_crowded(&front->port); i++) {
        struct connection *connection = &front->clients[i].connection;
        if (front->clients[i].is_on_line && connection->state == CONNECTION_IDLE &&
            now - connection->since > CROWDED_IDLE_SECONDS)
            connection_close(connection);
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
    polls[POLL_CONTROL] = (struct pollfd){front->handover->control_listener, POLLIN, 0};
    polls[POLL_TCP] = (struct pollfd){front->handover->tcp_listener, POLLIN, 0};
    console_interest(&front->console, polls + POLL_CONSOLE);
    int patience = port_interest(&front->port, polls + POLL_PORT, clock_seconds());
    for (uint32_t i = 0; i < front->client_count; i++) {
        const struct connection *connection = &front->clients[i].connection;
        polls[POLL_CLIENTS + i] =
            connection->state == CONNECTION_CLOSED
                ? (struct pollfd){.fd = -1}
                : (struct pollfd){connection->socket, connection_interest(connection), 0};
    }
    poll(polls, POLL_CLIENTS + front->client_count, LESSER(patience, PULSE_MILLISECONDS));
    pulse_beat();
}

static void hear_watch(struct front *front, double now)
{
    struct status status;
    int cargo;
    while (link_read_status(front->handover->link, &status, &cargo)) {
        jobs_set_status(&front->jobs, &status, status.cargo == CARGO_CHANNEL ? cargo : -1, now);
        if (status.cargo == CARGO_SERIAL && cargo >= 0)
            port_plug_in(&front->port, &front->desk, cargo);
        front->has_waited |= status.health != HEALTH_OK && status.health != HEALTH_DEGRADED;
    }
}

// Returns the events to wait for on the engine's channel.
static short take_turn(struct front *front, double now)
{
    const struct pollfd *polls = front->polls;
    if (polls[POLL_ENGINE].revents)
        jobs_receive(&front->jobs, now);
    if (polls[POLL_LINK].revents)
        hear_watch(front, now);
    port_advance(&front->port, &front->desk, polls + POLL_PORT, now);

    for (uint32_t i = 0; i < front->client_count; i++) {
        struct client *client = &front->clients[i];
        if (client->connection.state == CONNECTION_CLOSED)
            continue;
        connection_advance(&client->connection, polls[POLL_CLIENTS + i].revents, now);
        if (!console_advance(&front->console, &front->desk, &client->connection, client->may_change,
                             now))
            routes_advance(&front->served, &front->jobs, &client->connection, &client->reply, now);
    }
    for (int place = POLL_UNIX; place <= POLL_TCP; place++)
        accept_clients(front, place, now);
    accept_from_line(front, now);
    return jobs_dispatch(&front->jobs, now);
}

static bool has_ended(const struct front *front)
{
    // If an engine has loaded the model that this front lacks, the next front will have it too.
    bool is_outdated = !front->served.tokenizer && front->has_waited && front->jobs.channel >= 0;
    if ((!front->jobs.status.ending && !is_outdated) || !port_is_done(&front->port))
        return false;
    for (const struct client *each = front->clients; each < front->clients + front->client_count;
         each++)
        if (is_served(front, each) || each->connection.state == CONNECTION_SENDING)
            return false;
    return true;
}

bool front_run(const struct settings *settings, const struct front_handover *handover,
               struct error *error)
{
    struct arena arena = {0};
    struct front *front = TAKE(&arena, struct front, 1);
    struct error *lack = &front->served.lack;
    *lack = handover->lack;
    if (*lack->text || !served_open(&front->served, &arena, settings->model, lack)) {
        if (!handover->outlasts_model) {
            *error = *lack;
            arena_free(&arena);
            return false;
        }
        log_line("only the console is of use for now: %s", lack->text);
    }
    front->handover = handover;
    front->served.max_tokens = settings->max_tokens;
    front->transit = heap_take(&arena, TRANSIT_BYTES);
    jobs_open(&front->jobs, &arena, &front->served);
    front->desk = (struct desk){settings, &front->served, &front->jobs, handover->link, ""};
    port_open(&front->port, &front->desk);
    arenas_seal();
    if (!privileges_drop(error))
        return false;
    link_ready(handover->link, NULL);
    for (short interest = POLLIN; !has_ended(front); interest = take_turn(front, clock_seconds()))
        wait_for_events(front, interest);
    cable_close(&front->port.cable);
    return true;
}

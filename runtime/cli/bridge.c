#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/cli/command.h"
#include "runtime/serial/cable.h"
#include "runtime/serial/tty.h"
#include "runtime/watch/listeners.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

enum door { DOOR_UNIX, DOOR_CONTROL, DOOR_TCP, DOOR_COUNT };

struct bridge {
    const char *path;
    uint32_t baud;
    struct listeners listeners;
    struct cable cable;
    enum { BOARD_UNHEARD, BOARD_THERE, BOARD_SILENT } board;
    bool announced;
    double started;
};

static volatile sig_atomic_t stopped;

static void stop(int signal)
{
    (void)signal;
    stopped = true;
}

static bool check(const struct settings *settings, struct error *error)
{
    if (settings->word_count != 1)
        return FAIL(error, "name one serial port, such as /dev/ttyUSB0");
    return listeners_check(settings, error) && tty_check_baud(settings->baud, error);
}

// With no board there is nothing else to do, so this may wait a moment for the client's request:
// closing with it unread would lose the reply.
static void turn_away(int client)
{
#define REFUSAL                                                                                    \
    "{\"error\":{\"message\":\"no board answers on the bridge's serial line\","                    \
    "\"type\":\"server_error\",\"code\":\"no_board\",\"param\":null}}"
    char bytes[4096];
    int size = snprintf(bytes, sizeof bytes,
                        "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n"
                        "Retry-After: 5\r\nConnection: close\r\nContent-Length: %zu\r\n\r\n%s",
                        strlen(REFUSAL), REFUSAL);
    send(client, bytes, (size_t)size, MSG_NOSIGNAL);
    shutdown(client, SHUT_WR);
    for (double end = clock_seconds() + 0.2; clock_seconds() < end;)
        if (poll(&(struct pollfd){client, POLLIN, 0}, 1, 50) > 0 &&
            read(client, bytes, sizeof bytes) <= 0)
            break;
    close(client);
}

static void admit(struct bridge *bridge, enum door door, int listener)
{
    struct line *line = &bridge->cable.line;
    struct lane *lane = line_free_lane(line);
    int client = lane ? accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
    if (client < 0)
        return;
    if (!line_has_session(line)) {
        turn_away(client);
        return;
    }
    // The board reads the HTTP, so it is the one to check the key.
    struct frame opening = {.kind = door == DOOR_CONTROL ? FRAME_OPEN_CONTROL : FRAME_OPEN};
    if (door == DOOR_TCP) {
        setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        opening.size = (uint16_t)strlen(bridge->listeners.handover.key);
        memcpy(opening.payload, bridge->listeners.handover.key, opening.size);
    }
    lane_dial(lane, client, &opening);
}

static void tell_news(struct bridge *bridge, double now)
{
    const struct line *line = &bridge->cable.line;
    const struct listeners *listeners = &bridge->listeners;
    if (line_is_up(line, now) && bridge->board != BOARD_THERE) {
        bridge->board = BOARD_THERE;
        if (bridge->announced)
            log_line("the board is back");
        else
            log_line("ready on %s%s%s", listeners->service.path,
                     *listeners->tcp_address ? " and http://" : "", listeners->tcp_address);
        bridge->announced = true;
    } else if (bridge->board != BOARD_SILENT &&
               now - GREATER(line->heard_at, bridge->started) > LINE_SILENCE_SECONDS_MAX) {
        bridge->board = BOARD_SILENT;
        log_line(NO_BOARD_FORMAT "; waiting", bridge->path, bridge->baud);
    }
}

static void take_turn(struct bridge *bridge)
{
    struct cable *cable = &bridge->cable;
    const struct front_handover *doors = &bridge->listeners.handover;
    struct pollfd polls[DOOR_COUNT + CABLE_POLLS] = {
        [DOOR_UNIX] = {doors->unix_listener, POLLIN, 0},
        [DOOR_CONTROL] = {doors->control_listener, POLLIN, 0},
        [DOOR_TCP] = {doors->tcp_listener, POLLIN, 0},
    };
    // Clients wait in the backlog for a lane, or for a board that may answer in a moment.
    bool has_answer = line_has_session(&cable->line) ? line_free_lane(&cable->line) != NULL
                                                     : bridge->board == BOARD_SILENT;
    for (int door = 0; door < DOOR_COUNT && !has_answer; door++)
        polls[door].fd = -1;
    poll(polls, COUNT_OF(polls), cable_interest(cable, polls + DOOR_COUNT, clock_seconds()));

    double now = clock_seconds();
    cable_receive(cable, polls + DOOR_COUNT, now);
    cable_replug(cable, bridge->path, bridge->baud, now);
    for (int door = 0; door < DOOR_COUNT; door++)
        if (polls[door].revents)
            admit(bridge, door, polls[door].fd);
    cable_send(cable, now);
    tell_news(bridge, now);
}

static bool run(const struct settings *settings, struct error *error)
{
    static struct bridge bridge;
    bridge.path = settings->words[0];
    bridge.baud = settings->baud;
    bridge.started = clock_seconds();
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    if (signal(SIGHUP, stop) == SIG_IGN) // as nohup leaves it
        signal(SIGHUP, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    cable_open(&bridge.cable, SIDE_BRIDGE);
    bridge.cable.tty = tty_open(bridge.path, bridge.baud, error);
    if (bridge.cable.tty < 0 || !listeners_open(&bridge.listeners, settings, error))
        return false;
    cable_send(&bridge.cable, bridge.started);
    while (!stopped)
        take_turn(&bridge);
    cable_close(&bridge.cable);
    listeners_close(&bridge.listeners);
    return true;
}

const struct command bridge_command = {
    .name = "bridge",
    .summary = "offer a board's serial line as a local socket",
    .operand = OPERAND_TTY,
    .groups = SETTINGS_ADDRESS | SETTINGS_TCP | SETTINGS_LINE,
    .check = check,
    .run = run,
};

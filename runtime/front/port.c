#include "runtime/front/port.h"

#include "runtime/base/log.h"
#include "runtime/serial/tty.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

static const double ASK_EVERY = 0.5; // seconds, while unplugged

_Static_assert(KEY_BYTES_MAX <= FRAME_PAYLOAD_MAX, "one frame carries a key");

static const char *const state_names[] = {
    [PORT_UNPLUGGED] = "not connected",
    [PORT_CONSOLE] = "console",
    [PORT_FRAMED] = "bridge",
};

void port_open(struct port *port, struct desk *desk)
{
    cable_open(&port->cable, SIDE_BOARD);
    port->hush = -1;
    port->asked_at = -ASK_EVERY;
    desk->serial_state = state_names[port->state];
}

static void complain(struct port *port, const struct error *error)
{
    if (strcmp(error->text, port->complaint.text) != 0)
        log_line("warning: %s; the console waits for it", error->text);
    port->complaint = *error;
}

void port_plug_in(struct port *port, struct desk *desk, int tty)
{
    struct error error;
    if (port->cable.tty >= 0) {
        close(tty); // the answer to a second asking
    } else if (tty_set_up(tty, desk->settings->serial, desk->settings->baud, &error)) {
        port->cable.tty = tty;
        port->askings = 0;
        *port->complaint.text = '\0';
    } else {
        close(tty);
        complain(port, &error);
    }
}

static void ask_for_tty(struct port *port, const struct desk *desk, double now)
{
    link_ask_serial(desk->link);
    port->asked_at = now;
    struct error error;
    error_set(&error, "%s is missing, forbidden or no serial port", desk->settings->serial);
    if (++port->askings == 3 && !*port->complaint.text)
        complain(port, &error);
}

static void keep_state(struct port *port, struct desk *desk, double now)
{
    struct cable *cable = &port->cable;
    unsigned state = cable->tty < 0                  ? PORT_UNPLUGGED
                     : line_is_up(&cable->line, now) ? PORT_FRAMED
                                                     : PORT_CONSOLE;
    if (state == port->state)
        return;
    port->state = state;
    desk->serial_state = state_names[state];
    buffer_clear(&cable->out);
    if (state == PORT_CONSOLE)
        terminal_greet(&port->terminal, desk, &cable->out);
    else
        terminal_leave(&port->terminal, desk);
    if (port->hush >= 0)
        close(port->hush);
    port->hush = state == PORT_FRAMED ? link_ask(desk->link, ERRAND_HUSH, "") : -1;
}

int port_interest(const struct port *port, struct pollfd polls[PORT_POLLS], double now)
{
    polls[CABLE_POLLS] =
        port->cable.out.size ? (struct pollfd){.fd = -1} : task_interest(&port->terminal.task);
    return cable_interest(&port->cable, polls, now);
}

void port_advance(struct port *port, struct desk *desk, const struct pollfd polls[PORT_POLLS],
                  double now)
{
    struct cable *cable = &port->cable;
    struct span typed = cable_receive(cable, polls, now);
    keep_state(port, desk, now);
    bool has_more;
    do {
        has_more = port->state == PORT_CONSOLE &&
                   terminal_advance(&port->terminal, desk, typed, &cable->out, now);
        typed = span_of("");
        cable_send(cable, now);
    } while (has_more && cable->tty >= 0 && cable->out.size == 0);
    if (cable->tty < 0 && *desk->settings->serial && now - port->asked_at >= ASK_EVERY)
        ask_for_tty(port, desk, now);
}

int port_accept(struct port *port, const char **key, bool *may_change)
{
    struct line *line = &port->cable.line;
    for (struct lane *lane = line->lanes; lane < line->lanes + line->lane_count; lane++) {
        struct frame opening;
        int socket = lane_accept(lane, &opening);
        if (socket < 0)
            continue;
        if (opening.size)
            snprintf(port->key, sizeof port->key, "%.*s", opening.size, opening.payload);
        *key = opening.size ? port->key : NULL;
        *may_change = opening.kind == FRAME_OPEN_CONTROL;
        return socket;
    }
    return -1;
}

bool port_is_crowded(const struct port *port)
{
    const struct line *line = &port->cable.line;
    uint32_t connected = 0;
    for (uint32_t i = 0; i < line->lane_count; i++)
        connected += line->lanes[i].connected;
    return connected == LANES_MAX;
}

bool port_is_done(const struct port *port)
{
    const struct line *line = &port->cable.line;
    if (port->state != PORT_FRAMED)
        return !port->terminal.task.under_way && port->cable.out.size == 0;
    for (const struct lane *lane = line->lanes; lane < line->lanes + line->lane_count; lane++) {
        int unread = 0;
        if (lane->connected && ioctl(lane->socket, FIONREAD, &unread) == 0 && unread > 0)
            return false;
    }
    return line_is_flushed(line);
}

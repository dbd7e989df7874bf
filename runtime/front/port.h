// The board's end of --serial: a console for a person, until a bridge greets it.
#pragma once

#include "runtime/front/terminal.h"
#include "runtime/serial/cable.h"

enum { PORT_POLLS = CABLE_POLLS + 1 };

struct port {
    enum { PORT_UNPLUGGED, PORT_CONSOLE, PORT_FRAMED } state;
    struct cable cable;
    struct terminal terminal;
    double asked_at;  // for the tty
    uint32_t askings; // since it last came
    int hush;         // the errand that keeps the kernel off the line while this is open, or -1
    char key[KEY_BYTES_MAX + 1]; // that the bridge's TCP clients must show
    struct error complaint;      // the latest about the tty
};

// `port` is zeroed.
void port_open(struct port *port, struct desk *desk);

// What watch has opened.
void port_plug_in(struct port *port, struct desk *desk, int tty);

// Returns the most milliseconds that poll() may take.
int port_interest(const struct port *port, struct pollfd polls[PORT_POLLS], double now);
void port_advance(struct port *port, struct desk *desk, const struct pollfd polls[PORT_POLLS],
                  double now);

// A new client of the bridge, as accept() would give it, or -1. `*key` is NULL but for TCP.
int port_accept(struct port *port, const char **key, bool *may_change);

// Whether the next client of the bridge would have to wait.
bool port_is_crowded(const struct port *port);

// Whether it has sent all that it can.
bool port_is_done(const struct port *port);

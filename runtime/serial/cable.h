// A framed line on a real port, which may be unplugged and come back. Both ends run this.
#pragma once

#include "runtime/base/error.h"
#include "runtime/serial/line.h"

enum { CABLE_POLLS = 1 + LANES_MAX, CABLE_BYTES = 4096 };

struct cable {
    int tty; // -1 while unplugged
    double sought_at;
    struct line line;
    struct buffer out; // while the line is not up, its owner may put text here
    char out_bytes[CABLE_BYTES], text[CABLE_BYTES];
};

// `cable` is zeroed.
void cable_open(struct cable *cable, enum side side);

// Tells the far end, and closes the port and the lanes.
void cable_close(struct cable *cable);

// Returns the most milliseconds that poll() may take.
int cable_interest(const struct cable *cable, struct pollfd polls[CABLE_POLLS], double now);

// Returns the bytes that came while the line was not up, good until the next call.
struct span cable_receive(struct cable *cable, const struct pollfd polls[CABLE_POLLS], double now);

void cable_send(struct cable *cable, double now);

// For the bridge, which opens its port itself: tries that now and then while it is unplugged.
void cable_replug(struct cable *cable, const char *path, uint32_t baud, double now);

// Takes the port's path and its baud rate.
#define NO_BOARD_FORMAT                                                                            \
    "no board answers on %s at %u baud: check the cable, and the board's --serial and --baud"

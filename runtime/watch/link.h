// What watch hands to the front and the engine, and what they tell it.
//
// Each child is a fork of watch, with a SOCK_SEQPACKET link to it. It calls link_ready once it has
// loaded, or returns false from its main function, whose error watch then reports. Watch ends a
// ready child by closing its link, so that the engine stops between steps, with the GPU idle.
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/limits.h"

enum health { HEALTH_LOADING, HEALTH_OK, HEALTH_RECOVERING, HEALTH_DEGRADED, HEALTH_FAILED };

// "loading", "ok" and so on.
const char *health_name(enum health health);

// What an engine offers. Zero until the first is ready; later ones have the same slots and context.
struct offer {
    uint32_t slots;
    uint32_t context; // the most tokens in one request: prompt and answer together
    uint32_t pool;    // tokens that all requests share
    char device[128];
};

struct status {
    enum health health;
    int engine_pid; // 0 between engines
    uint32_t recoveries;
    struct offer offer;
};

// All sockets are non-blocking.
struct front_handover {
    int link;
    int unix_listener;
    int tcp_listener;            // -1 without --listen
    char key[KEY_BYTES_MAX + 1]; // that TCP clients must show; never empty with a TCP listener
};

// Child to watch. The front has no offer: NULL.
void link_ready(int link, const struct offer *offer);

// Watch to child, after link_ready and at every change. Call it when `link` is readable: it returns
// false if nothing waits, and ends the process if watch has gone. `*channel` becomes a new channel
// between front and engine (runtime/engine/protocol.h), which replaces any earlier one, or -1.
bool link_read_status(int link, struct status *status, int *channel);

// Watch's side.
struct report {
    bool ready;
    struct offer offer; // if ready
    struct error error; // if not
};

void link_fail(int link, const struct error *error);
bool link_read_report(int link, struct report *report);
bool link_write_status(int link, const struct status *status, int channel);

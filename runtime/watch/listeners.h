// The listening sockets. Watch holds them, so clients can connect while a front restarts.
#pragma once

#include "runtime/base/settings.h"
#include "runtime/watch/link.h"

#include <sys/stat.h>

#define CONTROL_SUFFIX ".ctl"

struct listeners {
    struct front_handover handover; // all but its link
    struct socket_file {
        char path[SETTING_TEXT_MAX + sizeof CONTROL_SUFFIX];
        struct stat file; // as we made it
    } service, control;
    char tcp_address[80]; // as bound, so with the port that 0 stood for; or empty
};

bool listeners_check(const struct settings *settings, struct error *error);

// Reads the key too. A failure leaves nothing to close.
bool listeners_open(struct listeners *listeners, const struct settings *settings,
                    struct error *error);

// Removes the sockets' files, unless others have taken their places.
void listeners_close(struct listeners *listeners);

// Closes this process's copies and forgets the key, for a child that has no use for them.
void listeners_drop(struct listeners *listeners);

// The listening sockets. Watch holds them, so clients can connect while a front restarts.
#pragma once

#include "runtime/base/settings.h"
#include "runtime/watch/link.h"

#include <sys/stat.h>

struct listeners {
    struct front_handover handover; // all but its link
    const char *path;
    struct stat file;     // of the UNIX socket, as we made it
    char tcp_address[80]; // as bound, so with the port that 0 stood for; or empty
};

// Reads the key too. A failure leaves nothing to close.
bool listeners_open(struct listeners *listeners, const struct settings *settings,
                    struct error *error);

// Removes the socket's file, unless another has taken its place.
void listeners_close(struct listeners *listeners);

// Closes this process's copies and forgets the key, for a child that has no use for them.
void listeners_drop(struct listeners *listeners);

// Those who watch over watch: the hardware watchdog, and systemd.
#pragma once

#include "runtime/base/error.h"

#include <sys/un.h>

struct keepers {
    int watchdog, notify; // or -1
    struct sockaddr_un notify_address;
    unsigned notify_length;
    bool watchdog_fired; // it ended the last boot
};

// `watchdog` is a device's path, or empty. From here on it must be fed.
bool keepers_open(struct keepers *keepers, const char *watchdog, struct error *error);

void keepers_feed(const struct keepers *keepers);

// One or more of sd_notify's assignments, if systemd listens.
void keepers_notify(const struct keepers *keepers, const char *text);

// Tells the watchdog that closing it is no accident.
void keepers_disarm(const struct keepers *keepers);

void keepers_close(const struct keepers *keepers);

// The first process: it holds the sockets, and keeps a front and an engine alive.
#pragma once

#include "runtime/watch/errand.h"

// Returns true once a signal has stopped the service, and false if it could not start.
bool watch_run(const struct settings *settings, const struct errand errands[static ERRAND_COUNT],
               struct error *error);

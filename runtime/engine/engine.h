// The process that owns the device: orders in, tokens out.
#pragma once

#include "runtime/engine/runner.h"

// What the service wants of a runner. `front_bytes` is the front's memory.
struct demand engine_demand(const struct runner *runner, const struct settings *settings,
                            uint64_t front_bytes);

// Serves with a loaded runner until watch ends the process. Returns only when the device has
// failed.
bool engine_serve(struct runner *runner, int link, struct error *error);

// The two processes that watch starts.
#pragma once

#include "runtime/engine/runner.h"
#include "runtime/watch/listeners.h"

enum role { ROLE_FRONT, ROLE_ENGINE };

const char *child_name(enum role role);

// What a child inherits from watch.
struct inheritance {
    struct settings settings;
    struct listeners listeners;
    struct stat model_file; // as it was when the service started
    bool restart;           // the service has been ready before
};

// The memory that the two children need for a model.
struct demand child_demand(const struct runner *runner, const struct settings *settings);

// The whole life of a fork of watch.
_Noreturn void child_live(enum role role, struct inheritance *inheritance, int link);

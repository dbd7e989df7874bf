// What runs inside the front and the engine, from the fork to their own main functions.
#pragma once

#include "runtime/engine/runner.h"
#include "runtime/watch/ladder.h"
#include "runtime/watch/listeners.h"

enum role { ROLE_FRONT, ROLE_ENGINE, ROLE_COUNT };

const char *child_name(enum role role);

// What a child inherits from watch. All but the first three are what earlier engines found.
struct inheritance {
    struct settings settings;
    struct listeners listeners;
    struct stat model_file; // as it was when the service started
    struct device_facts device;
    bool served;            // an engine has been ready with these settings
    struct plan plan;       // of the latest that was
    uint32_t pool;          // tokens, of the first
    struct proof proofs[2]; // by is_gpu
};

// The memory that the two children need for a model.
struct demand child_demand(const struct runner *runner, const struct settings *settings);

// The settings of a process that is to use the device on this rung.
struct settings child_settings(const struct inheritance *inheritance, enum rung rung);

// Fails unless the model's file is the one that the service started with: one child's token ids
// mean nothing to another that has read a different file.
bool child_check_model(const struct inheritance *inheritance, struct error *error);

// Sends this process's log lines to watch.
void child_log_to(int link);

// The whole life of a fork of watch.
_Noreturn void child_live(enum role role, struct inheritance *inheritance, enum rung rung,
                          int link);

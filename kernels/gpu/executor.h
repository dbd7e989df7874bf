// The GPU executor's inside, for the tuner and for tests.
#pragma once

#include "kernels/gpu/describe.h"
#include "kernels/gpu/program.h"

#include <limits.h>

struct gpu_executor {
    struct executor executor;
    struct arena arena;
    struct gpu *gpu; // NULL when only measuring
    uint32_t threads;
    bool without_dot;
    char state_dir[PATH_MAX / 2]; // may be empty

    // Until `load`, whoever changes the profile calls method_settle.
    struct method method;

    struct layout layout;
    struct program program;
    struct slot_record slots[SLOTS_MAX];
    uint32_t output_count; // of the last step

    // The self-test's. `load` calls the hook, if there is one, when it has taken its memory.
    bool (*before_upload)(void *context, struct pool *pool, struct error *error);
    void *hook_context;
    struct gpu_list *spare;
};

static inline struct gpu_executor *gpu_executor_of(struct executor *executor)
{
    return (struct gpu_executor *)executor;
}

// Parses a profile's text and settles the method on it.
bool gpu_executor_use(struct gpu_executor *self, const char *name, const char *text,
                      struct error *error);

// Changes the profile's arithmetic, and settles the method on it.
void gpu_executor_set_arithmetic(struct gpu_executor *self, struct arithmetic arithmetic);

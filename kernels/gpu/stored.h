// Tuned profiles in the state folder: one for each set of shapes, valid for one device, driver and
// set of shaders.
#pragma once

#include "kernels/gpu/executor.h"

struct stored_name {
    char path[PATH_MAX];
    char key[sizeof(((struct profile *)NULL)->key)];
};

struct stored_name stored_name(const struct gpu_executor *executor, const struct op_list *ops);

// Takes the place of the executor's profile, if there is one. A stale or damaged one gets a
// warning.
void stored_adopt(struct gpu_executor *executor, const struct op_list *ops);

bool stored_write(const struct stored_name *name, struct profile *profile, struct error *error);

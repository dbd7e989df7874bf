// Replaces a GPU kernel that has failed its exam by one that passes.
#pragma once

#include "runtime/check/exam.h"

// Tries the least change to the profile first. `*change` then names what was replaced, and the
// runner has loaded again; or it is NULL, as nothing passes. Returns false only if the device
// fails.
bool mend(struct runner *runner, const struct demand *demand, struct exam *exam,
          struct grade failed, const char **change, struct error *error);

// Loads the model afresh, as the profile now stands.
bool mend_reload(struct runner *runner, const struct demand *demand, struct error *error);

// Measures which kernels suit this GPU and model, starting from the board's profile.
#pragma once

#include "runtime/check/rig.h"
#include "runtime/engine/runner.h"

// One rule that the tuner settled.
struct finding {
    struct subject subject;
    uint32_t width;
    double seconds_before, seconds; // of one launch: the built-in profile's, and the winner's
};

struct tuning {
    char path[PATH_MAX];     // of the stored profile
    uint32_t timed, dropped; // candidates, and those that failed their check
    uint32_t finding_count;
    struct finding findings[PROFILE_RULES_MAX];
};

// Starts nothing new after `seconds`, and stores the profile. The runner must be open on a GPU, and
// can load nothing before or after.
bool tune(struct tuning *tuning, struct runner *runner, double seconds, struct error *error);

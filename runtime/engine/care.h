// Looks after an AMD GPU while a model runs on it: its clocks, its compute units and its heat.
#pragma once

#include "board/pacer.h"
#include "kernels/executor.h"
#include "runtime/base/settings.h"

// Zero does nothing.
struct care {
    bool paced;
    struct pacer pacer;
};

// Applies the settings. Call it before the executor has work.
bool care_start(struct care *care, const struct executor *executor, const struct settings *settings,
                struct error *error);

// After each step, with clock_seconds() from its start. Sleeps if the GPU is too hot.
void care_rest(struct care *care, double started);

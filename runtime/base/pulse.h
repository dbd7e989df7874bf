// How a process shows watch that it is getting on. Whatever can take long beats as it advances.
#pragma once

#include "runtime/base/common.h"

#include <stdatomic.h>

enum { PULSE_MILLISECONDS = 250 }; // the longest that a waiting process goes without a beat

struct pulse {
    atomic_bool beaten; // since watch last looked
    // The engine's figures, which watch takes for the flight recorder.
    atomic_uint steps, tokens, longest_step_milliseconds, celsius;
};

// In a child of watch, memory that the two share. Elsewhere nobody reads it.
extern struct pulse *pulse;

// Nearly always a mere read, so any number of threads may call it in their loops.
static inline void pulse_beat(void)
{
    if (!atomic_load_explicit(&pulse->beaten, memory_order_relaxed))
        atomic_store_explicit(&pulse->beaten, true, memory_order_relaxed);
}

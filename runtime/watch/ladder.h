// The recovery ladder: what to try next when engines keep failing. It only decides.
#pragma once

#include "runtime/base/common.h"

enum rung {
    RUNG_ENGINE, // a new engine, as the settings have it
    RUNG_REBOOT,
    RUNG_STOCK, // a new engine with stock clocks and compute units
    RUNG_CPU,
    RUNG_FAILED, // say so, and go on trying
};

enum trouble {
    TROUBLE_LOSS,  // of an engine that had passed its known-answer run
    TROUBLE_START, // a GPU could not be loaded, or did not pass
    TROUBLE_OTHER, // a start failed for a cause that is not the GPU's
    TROUBLE_STUCK, // the old engine will not die, and still holds the memory
    TROUBLE_COUNT,
};

// The rungs that the settings, the board and the past allow.
struct means {
    bool reboot, stock, cpu;
    bool reset_hangs; // no queue reset will come to the rescue, so a second try is in vain
};

struct ladder {
    enum rung rung; // of the next engine: ENGINE, STOCK or CPU
    bool failed;    // nothing is left to try that has not failed
    uint32_t counts[TROUBLE_COUNT];
};

// After this many failed boots in a row, a start takes that rung.
enum { BOOTS_BEFORE_STOCK = 2, BOOTS_BEFORE_CPU = 4 };

struct ladder ladder_after_boots(uint32_t failed_boots, struct means means);

// Returns the rung to take: the present one, unless this trouble is one too many.
enum rung ladder_climb(struct ladder *ladder, enum trouble trouble, struct means means);

// An engine is ready. With `steady`, one has served for long enough that its end starts afresh.
void ladder_succeed(struct ladder *ladder, bool steady);

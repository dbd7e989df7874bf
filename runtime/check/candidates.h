// The kernel shapes that the tuner tries.
#pragma once

#include "runtime/check/rig.h"

struct candidate {
    union choice choice;
    uint32_t slices; // of a product; SLICES_FREE where they simply follow the splits
};

enum { SLICES_FREE = 64 };

static inline bool is_tiled(enum topic topic)
{
    return topic == TOPIC_TERNARY || topic == TOPIC_BLOCKS;
}

enum { CANDIDATES_MAX = 256 };

// Each is one that the device can run, and none comes twice. Those before `raced` have been timed.
struct candidates {
    const struct method *method;
    struct subject subject;
    uint32_t width, count, raced;
    struct candidate all[CANDIDATES_MAX];
};

void candidates_add(struct candidates *candidates, struct candidate candidate);

// Other kinds of kernel, which no small change of `from` would reach.
void candidates_add_starts(struct candidates *candidates, struct candidate from);

// What doubling or halving a constant of `from`, or two that go together, gives. Only at width 1 do
// the slices change, since all widths must share them.
void candidates_add_neighbours(struct candidates *candidates, struct candidate from);

// A profile applied to a device: which variant of each kernel runs, and with what constants.
#pragma once

#include "board/profile.h"
#include "kernels/gpu/shaders.h"

struct method {
    struct gpu_features features; // less those that the owner switched off
    struct profile profile;
    struct arithmetic arithmetic; // as the device allows: the product is never `auto`
    uint32_t packing;             // PACKING_*
    bool exact;                   // the model was promised the same bytes at every width
    uint64_t bank_bytes_max;      // larger ones are cut
};

// Call after setting or changing `features` or `profile`.
void method_settle(struct method *method, bool without_dot);

uint32_t method_slices(const struct method *method, uint32_t inputs, uint32_t outputs);

// Whether the device can run a kernel of this shape.
bool method_allows(const struct method *method, enum topic topic, const union choice *choice);

// The first rule for the case that the device can run; failing that, the plainest kernel.
union choice method_choose(const struct method *method, enum topic topic, struct condition wanted);

uint32_t tiling_threads(const struct method *method, const struct tiling *tiling);

// The columns whose slices fit in shared memory at once.
uint32_t tiling_exchanged(const struct method *method, const struct tiling *tiling);

// The same tiling with no more columns than even passes over `width` need.
struct tiling tiling_narrowed(struct tiling tiling, uint32_t width);

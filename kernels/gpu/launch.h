// Turns placed ops into dispatches, for steps of up to `width` rows.
#pragma once

#include "kernels/gpu/layout.h"

struct launcher {
    struct gpu *gpu;
    struct gpu_list *list; // NULL to note the pipelines that would be needed, and record nothing
    const struct method *method;
    const struct layout *layout;
    uint32_t width;
};

// Each ends with a barrier. For the head, `width` counts outputs.
void launch_op(const struct launcher *launcher, const struct placed_op *op);
void launch_sampling(const struct launcher *launcher);

// The stages of a layer op, in their order, for those who time them apart. Each ends with a
// barrier.
enum side { SIDE_IN, SIDE_OUT };
void launch_feeds(const struct launcher *launcher, const struct placed_op *op, enum side side);
void launch_products(const struct launcher *launcher, const struct placed_op *op, enum side side);
void launch_attention(const struct launcher *launcher, const struct placed_op *op);
void launch_delta_net(const struct launcher *launcher, const struct placed_op *op);

// ---- For the files that define the above ----

#define LAUNCH(launcher, variant, grid, arguments)                                                 \
    launch_variant(launcher, variant, grid, &(arguments), sizeof(arguments))

static inline void launch_variant(const struct launcher *launcher, struct gpu_variant variant,
                                  struct gpu_grid grid, const void *arguments, size_t bytes)
{
    if (launcher->list)
        gpu_dispatch(launcher->list, &variant, grid, arguments, bytes);
    else
        gpu_require(launcher->gpu, &variant);
}

static inline void launch_barrier(const struct launcher *launcher)
{
    if (launcher->list)
        gpu_barrier(launcher->list);
}

// The values that a workgroup holds: whole blocks of a rotation, four to a thread where it can.
static inline uint32_t rotating_values(const struct bank *bank)
{
    return GREATER(bank->hadamard, 512);
}

static inline uint32_t rotating_threads(const struct launcher *launcher, const struct bank *bank)
{
    return LESSER(rotating_values(bank) / 4, launcher->method->features.threads_max);
}

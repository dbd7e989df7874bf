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

// The stages of a layer op, for those who time them apart. None ends with a barrier. A side may
// need no feeds made, which launch_feeds says by returning false.
bool launch_feeds(const struct launcher *launcher, const struct placed_op *op, enum side side);
void launch_products(const struct launcher *launcher, const struct placed_op *op, enum side side);
void launch_route(const struct launcher *launcher, const struct placed_op *op);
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

void launch_bank(const struct launcher *launcher, const struct placed_op *op, enum side side,
                 const struct bank *bank);

// The address of the count of columns that the op's unrouted products have.
static inline uint64_t launch_live_rows(const struct launcher *launcher, const struct placed_op *op)
{
    return launcher->layout->step + (op->op->kind == OP_HEAD ? offsetof(struct step_counts, outputs)
                                                             : offsetof(struct step_counts, rows));
}

// A workgroup that holds whole blocks of the bank's rotation, four values to a thread where it can.
struct rotating {
    uint32_t values, threads;
};
struct rotating rotating_for(const struct launcher *launcher, const struct bank *bank,
                             uint32_t wanted_values);

struct unit_constants {
    UNIT_CONSTANTS(CONSTANT_MEMBER)
};
struct unit_constants unit_constants_of(const struct bank *bank);

// Items go to the first list whose limit holds their rows. A list ends where the profile changes
// kernels, and each has a launch of its own.
struct expert_lists {
    uint32_t count, limits[EXPERT_LISTS];
};
struct expert_lists expert_lists_of(const struct launcher *launcher, const struct placed_op *op);

// Where everything lies in the GPU's memory. One walk over the ops both measures and places it.
#pragma once

#include "kernels/executor.h"
#include "kernels/gpu/cargo.h"

struct placed_op {
    const struct op *op;
    uint64_t norm;
    struct banks sides[SIDE_COUNT];
    // After an op with experts, the next one adds their results as it reads the residual stream,
    // and moves the stream to the other of two buffers.
    uint64_t earlier_residual, residual;
    uint32_t earlier_choices;
    union {
        struct {
            uint64_t query_norm, key_norm, sinks, turns, cache;
        } attention;
        struct {
            uint64_t convolution, decay_rate, decay_bias, head_norm, states, tails;
        } delta_net;
    };
};

// Byte offsets in the description of a step, which the host writes and the GPU copies.
struct step_offsets {
    uint32_t runs, output_rows, split_rows, rows, pages, end;
};

enum { FEEDS_MAX = SIDE_COUNT * PROJECTION_PARTS_MAX };

struct layout {
    const struct op_list *ops;
    struct capacity capacity;
    uint32_t split_rows; // the most rows of a step whose attention is spread
    struct footprint footprint;

    struct placed_op *placed; // [ops->count]
    uint32_t cargo_count;
    struct cargo *cargo;

    struct step_offsets offsets;
    uint64_t step, residuals[2], projected, mixed, queries, statistics, logits, draws, peaks;
    uint64_t feeds[FEEDS_MAX];

    // shaders/interface.h explains the route.
    uint64_t choices, sources, items, tallies, expert_projected, expert_results;
    uint32_t item_room, shared_column;

    // Shared with the host: addresses, then the same memory as the host sees it.
    uint64_t host_draws, host_tokens, host_adjustments, host_step;
    struct draw_record *draw_records;
    uint32_t *tokens;
    struct adjustment *adjustments;
    uint8_t *step_bytes;
};

// A feed has room for whole workgroups of this many columns, past any width.
enum { FEED_SPARE_COLUMNS = 256 };

// Rows of results are padded to whole vec4s.
static inline uint32_t layout_stride(uint32_t values)
{
    return ROUND_UP(values, 4);
}

static inline uint64_t layout_logits(const struct layout *layout, uint32_t output)
{
    return layout->logits + sizeof(float) * output * layout_stride(layout->ops->vocabulary);
}

static inline uint32_t layout_tail_stride(const struct delta_net *net)
{
    return layout_stride(delta_net_channels(net) + 2 * net->value_heads);
}

struct footprint layout_measure(const struct method *method, const struct op_list *ops,
                                const struct capacity *capacity);

// Takes the memory and fills `layout`, whose tables come from `arena`. Submits nothing.
bool layout_place(struct layout *layout, struct arena *arena, struct gpu *gpu,
                  const struct method *method, const struct op_list *ops,
                  const struct capacity *capacity, struct error *error);

static inline bool layout_upload(const struct layout *layout, struct gpu *gpu, struct pool *pool,
                                 const struct method *method, struct error *error)
{
    return cargo_upload(gpu, pool, layout->cargo, layout->cargo_count, method->packing, error);
}

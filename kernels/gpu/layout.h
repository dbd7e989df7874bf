// Where everything lies in the GPU's memory. One walk over the ops both measures and places it.
#pragma once

#include "kernels/executor.h"
#include "kernels/gpu/bank.h"

struct placed_projection {
    uint32_t bank_count;
    struct bank banks[PROJECTION_PARTS_MAX];
    uint64_t signs;
};

struct placed_op {
    const struct op *op;
    uint64_t norm;
    struct placed_projection in, out;
    union {
        struct {
            uint64_t query_norm, key_norm, turns, cache;
        } attention;
        struct {
            uint64_t convolution, decay_rate, decay_bias, head_norm, states, tails;
        } delta_net;
    };
};

// Something to copy at load. Several ops may share it.
struct cargo {
    enum { CARGO_FLOATS, CARGO_TURNS, CARGO_BANK } kind;
    const void *source; // floats, or a bank's first matrix
    const struct bank *bank;
    uint64_t address, bytes;
};

// Byte offsets in the description of a step, which the host writes and the GPU copies.
struct step_offsets {
    uint32_t runs, output_rows, split_rows, rows, pages, end;
};

struct layout {
    const struct op_list *ops;
    struct capacity capacity;
    uint32_t split_rows; // the most rows of a step whose attention is spread
    struct footprint footprint;

    struct placed_op *placed; // [ops->count]
    uint32_t cargo_count;
    struct cargo *cargo;

    struct step_offsets offsets;
    uint64_t step, residual, projected, mixed, queries, statistics, logits, draws, peaks;
    uint64_t feeds[PROJECTION_PARTS_MAX]; // for a projection's banks, by number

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

bool layout_upload(const struct layout *layout, struct gpu *gpu, struct pool *pool,
                   const struct method *method, struct error *error);

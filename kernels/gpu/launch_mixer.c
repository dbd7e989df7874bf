// Attention and the gated delta net.
#include "kernels/gpu/launch.h"

static void launch_store(const struct launcher *launcher, const struct placed_op *op)
{
    const struct layout *layout = launcher->layout;
    const struct attention *attention = &op->op->attention;
    const struct store_arguments arguments = {
        .counts = layout->step,
        .rows = layout->step + layout->offsets.rows,
        .pages = layout->step + layout->offsets.pages,
        .projected = layout->projected,
        .query_norm = op->attention.query_norm,
        .key_norm = op->attention.key_norm,
        .turns = attention->rope.pairs ? op->attention.turns : layout->step,
        .queries = layout->queries,
        .cache = op->attention.cache,
        .stride = layout_stride(op->op->in.outputs),
        .heads = attention->heads,
        .kv_heads = attention->kv_heads,
        .gated = attention->gated,
        .pairs = attention->rope.pairs,
        .adjacent = attention->rope.adjacent,
        .magnitude = attention->rope.magnitude,
        .epsilon = layout->ops->epsilon,
    };
    uint32_t threads = launcher->method->features.subgroup;
    while (2 * threads < attention->head_size)
        threads *= 2;
    struct gpu_grid grid = {attention->heads + 2 * attention->kv_heads, launcher->width, 1};
    LAUNCH(launcher,
           VARIANT(store, threads, attention->head_size,
                   launcher->method->arithmetic.half_attention,
                   .NORMED = !attention->query_norm  ? NORM_NONE
                             : attention->whole_norm ? NORM_WHOLE
                                                     : NORM_HEADS),
           grid, arguments);
    launch_barrier(launcher);
}

static uint32_t largest_divisor(uint32_t number, uint32_t most)
{
    while (number % most)
        most--;
    return most;
}

// The step's description sends each row to one of two launches, which run side by side.
void launch_attention(const struct launcher *launcher, const struct placed_op *op)
{
    launch_store(launcher, op);

    const struct layout *layout = launcher->layout;
    const struct attention *attention = &op->op->attention;
    const struct arithmetic *arithmetic = &launcher->method->arithmetic;
    const struct attend_arguments arguments = {
        .counts = layout->step,
        .rows = layout->step + layout->offsets.rows,
        .pages = layout->step + layout->offsets.pages,
        .split_rows = layout->step + layout->offsets.split_rows,
        .queries = layout->queries,
        .cache = op->attention.cache,
        .partials = layout->mixed,
        .statistics = layout->statistics,
        .heads = attention->heads,
        .kv_heads = attention->kv_heads,
        .spread = arithmetic->spread,
        .window = attention->window ? attention->window : INT32_MAX,
    };
    struct attention_tiling tiling = method_choose(launcher->method, TOPIC_ATTENTION,
                                                   (struct condition){.width = launcher->width})
                                         .attention;
    uint32_t sharing = attention->heads / attention->kv_heads;
    if (launcher->width > layout->split_rows) {
        uint32_t heads = largest_divisor(sharing, tiling.heads);
        struct gpu_grid grid = {attention->heads / heads, launcher->width, 1};
        LAUNCH(launcher,
               VARIANT(attend, PAGE_TOKENS, attention->head_size, arithmetic->half_attention, heads,
                       tiling.rows, .SPLIT = false),
               grid, arguments);
    }
    uint32_t heads = largest_divisor(sharing, tiling.split_heads);
    struct gpu_grid grid = {attention->heads / heads, LESSER(launcher->width, layout->split_rows),
                            LESSER(arithmetic->spread, layout->capacity.sequence_pages)};
    LAUNCH(launcher,
           VARIANT(attend, PAGE_TOKENS, attention->head_size, arithmetic->half_attention, heads,
                   .ROWS = 1,
                   .SPLIT = launcher->width > layout->split_rows ? SPLIT_LISTED : SPLIT_ALL),
           grid, arguments);
}

void launch_delta_net(const struct launcher *launcher, const struct placed_op *op)
{
    const struct layout *layout = launcher->layout;
    const struct delta_net *net = &op->op->delta_net;
    const struct delta_net_arguments arguments = {
        .counts = layout->step,
        .runs = layout->step + layout->offsets.runs,
        .projected = layout->projected,
        .convolution = op->delta_net.convolution,
        .decay_rate = op->delta_net.decay_rate,
        .decay_bias = op->delta_net.decay_bias,
        .states = op->delta_net.states,
        .tails = op->delta_net.tails,
        .mixed = layout->mixed,
        .stride = layout_stride(op->op->in.outputs),
        .key_heads = net->key_heads,
        .value_heads = net->value_heads,
        .neighbours = net->neighbours_share ? net->value_heads / net->key_heads : 1,
        .tail_rows = DELTA_HISTORY + layout->capacity.pending,
        .tail_stride = layout_tail_stride(net),
        .epsilon = layout->ops->epsilon,
    };
    struct delta_tiling tiling = method_choose(launcher->method, TOPIC_DELTA_NET,
                                               (struct condition){.width = launcher->width})
                                     .delta;
    uint32_t values = LESSER(tiling.values, net->head_size);
    struct gpu_grid grid = {net->value_heads * (net->head_size / values),
                            LESSER(launcher->width, layout->capacity.slots), 1};
    LAUNCH(launcher,
           VARIANT(delta_net, values / tiling.own_values * DELTA_LANES, net->head_size, values,
                   tiling.own_values, tiling.tokens),
           grid, arguments);
}

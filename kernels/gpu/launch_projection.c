// A projection is two stages: the feeds, then one product for each bank.
#include "kernels/gpu/launch.h"

enum { GRID_SIDE_MAX = 65535 };

static const struct placed_projection *side_of(const struct placed_op *op, enum side side)
{
    return side == SIDE_IN ? &op->in : &op->out;
}

// Banks that read the same thing share the first one's feed.
static uint32_t feed_of(const struct placed_projection *projection, uint32_t index)
{
    const struct bank *banks = projection->banks;
    uint32_t first = 0;
    while (banks[first].hadamard != banks[index].hadamard ||
           banks[first].group != banks[index].group)
        first++;
    return first;
}

static uint64_t live_columns(const struct layout *layout, const struct op *op)
{
    return layout->step + (op->kind == OP_HEAD ? offsetof(struct step_counts, outputs)
                                               : offsetof(struct step_counts, rows));
}

// Says where the feed's values come from, and returns the constants that go with that.
static struct prepare_constants describe_source(struct prepare_arguments *arguments,
                                                const struct layout *layout,
                                                const struct placed_op *placed, enum side side)
{
    const struct op *op = placed->op;
    if (side == SIDE_IN) {
        arguments->values = layout->residual;
        arguments->value_stride = layout->ops->width;
        arguments->weights = placed->norm;
        return (struct prepare_constants){op->kind == OP_HEAD ? SOURCE_OUTPUT_NORM : SOURCE_NORM,
                                          .HEAD = 32};
    }
    arguments->gates = layout->projected;
    arguments->gate_stride = layout_stride(op->in.outputs);
    if (op->kind == OP_FEED_FORWARD) {
        arguments->values = layout->projected + op->out.inputs * sizeof(float);
        arguments->value_stride = arguments->gate_stride;
        return (struct prepare_constants){SOURCE_SWIGLU, .HEAD = 32};
    }
    arguments->values = layout->mixed;
    arguments->value_stride = op->out.inputs;
    if (op->kind == OP_ATTENTION) {
        arguments->weights = layout->statistics;
        return (struct prepare_constants){op->attention.gated ? SOURCE_GATED_ATTENTION
                                                              : SOURCE_ATTENTION,
                                          .HEAD = op->attention.head_size};
    }
    const struct delta_net *net = &op->delta_net;
    arguments->gates += delta_net_channels(net) * sizeof(float);
    arguments->weights = placed->delta_net.head_norm;
    arguments->key_heads = net->grouped ? net->key_heads : net->value_heads;
    return (struct prepare_constants){SOURCE_DELTA_NET, .HEAD = net->head_size};
}

void launch_feeds(const struct launcher *launcher, const struct placed_op *op, enum side side)
{
    const struct layout *layout = launcher->layout;
    const struct placed_projection *projection = side_of(op, side);
    struct prepare_arguments arguments = {
        .live = live_columns(layout, op->op),
        .rows = layout->step + layout->offsets.rows,
        .output_rows = layout->step + layout->offsets.output_rows,
        .signs = projection->signs,
        .columns = launcher->width,
        .epsilon = layout->ops->epsilon,
    };
    struct prepare_constants source = describe_source(&arguments, layout, op, side);
    for (uint32_t i = 0; i < projection->bank_count; i++) {
        const struct bank *bank = &projection->banks[i];
        if (feed_of(projection, i) != i)
            continue;
        arguments.feed = layout->feeds[i];
        uint32_t threads = rotating_threads(launcher, bank);
        struct gpu_grid grid = {DIVIDE_UP(bank->inputs, rotating_values(bank)), launcher->width, 1};
        LAUNCH(
            launcher,
            VARIANT(prepare, threads, source.SOURCE, bank->inputs, source.HEAD, bank->hadamard,
                    .PRODUCT = bank->group ? launcher->method->arithmetic.product : PRODUCT_FLOAT,
                    .GROUP = GREATER(bank->group, 32)),
            grid, arguments);
    }
    launch_barrier(launcher);
}

static struct gpu_variant product_variant(const struct method *method, const struct bank *bank,
                                          const struct tiling *tiling)
{
#define TILING tiling->rows, tiling->columns, tiling->own_rows, tiling->own_columns
#define TRITS TILING, method->packing, bank->scales, bank->group, slices, tiling->splits
    if (!bank->scales)
        return VARIANT(dense, tiling_threads(method, TOPIC_DENSE, tiling), TILING,
                       .FORMAT = bank->parts->matrix.format->id);
    uint32_t threads = tiling_threads(method, TOPIC_TERNARY, tiling);
    uint32_t slices = method_slices(method, bank->inputs, bank->outputs);
    if (tiling->cores)
        return VARIANT(ternary_cores, threads, TRITS, .SIDE = method->features.core_side,
                       .CORE_DEPTH = method->features.core_depth);
    return VARIANT(ternary, threads, TRITS, .PRODUCT = method->arithmetic.product,
                   .DEPTH = tiling->depth,
                   .EXCHANGED = GREATER(tiling_exchanged(method, tiling), 1));
}

void launch_products(const struct launcher *launcher, const struct placed_op *op, enum side side)
{
    const struct layout *layout = launcher->layout;
    const struct placed_projection *projection = side_of(op, side);
    uint64_t results = side == SIDE_OUT          ? layout->residual
                       : op->op->kind == OP_HEAD ? layout->logits
                                                 : layout->projected;
    // Last first: the small banks come last, and finish while the large one runs.
    for (uint32_t i = projection->bank_count; i-- > 0;) {
        const struct bank *bank = &projection->banks[i];
        const struct product_arguments arguments = {
            .live = live_columns(layout, op->op),
            .weights = bank->weights,
            .feed = layout->feeds[feed_of(projection, i)],
            .results = results + bank->first_output * sizeof(float),
            .inputs = bank->inputs,
            .outputs = bank->outputs,
            .columns = launcher->width,
            .result_stride =
                layout_stride(side == SIDE_IN ? op->op->in.outputs : layout->ops->width),
            .row_bytes = (uint32_t)matrix_row_bytes(&bank->parts->matrix),
            .accumulate = side == SIDE_OUT,
        };
        union choice choice =
            method_choose(launcher->method, bank_topic(bank),
                          bank->inputs, bank->outputs, launcher->width);
        struct tiling tiling = tiling_narrowed(choice.tiling, launcher->width);
        uint32_t groups = DIVIDE_UP(bank->outputs, tiling.rows),
                 layers = DIVIDE_UP(groups, GRID_SIDE_MAX);
        struct gpu_grid grid = {DIVIDE_UP(launcher->width, tiling.columns),
                                DIVIDE_UP(groups, layers), layers};
        LAUNCH(launcher, product_variant(launcher->method, bank, &tiling), grid, arguments);
    }
    launch_barrier(launcher);
}

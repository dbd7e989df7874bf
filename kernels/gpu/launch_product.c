// One product for each bank, in the variant and shape that the profile gives.
#include "kernels/gpu/launch.h"

#include <string.h>

enum {
    GRID_SIDE_MAX = 65535,
    ROUTED_GROUPS = 4096, // enough to fill a GPU; each strides over the items that there really are
    EXACT_SUBGROUPS = 4,  // of a dense product whose order of sums may not change
};

static struct condition condition_of(const struct bank *bank, uint32_t width)
{
    return (struct condition){.routed = bank->experts ? ROUTED_YES : ROUTED_NO,
                              .inputs = bank->inputs,
                              .outputs = bank->outputs,
                              .width = width};
}

static struct tiling tiling_of(const struct method *method, const struct bank *bank, uint32_t width)
{
    // Experts' items are sorted by powers of two.
    while (bank->experts && __builtin_popcount(width) != 1)
        width++;
    return method_choose(method, bank->topic, condition_of(bank, width)).tiling;
}

// blocks.comp cuts a unit into parts of 64 weights, where there are more slices than units.
static uint32_t parts_of(const struct bank *bank, uint32_t slices)
{
    return bank->topic == TOPIC_BLOCKS && bank_blocks(bank) < slices ? bank_block_inputs(bank) / 64
                                                                     : 1;
}

// Short rows have fewer blocks than a rule may have splits. Their threads take more rows instead.
static struct tiling fitted(const struct method *method, const struct bank *bank,
                            struct tiling tiling)
{
    uint32_t blocks = bank_blocks(bank) * (tiling.cores ? 1 : parts_of(bank, tiling.splits));
    if (tiling.splits <= blocks)
        return tiling;
    union choice fewer = {.tiling = tiling};
    fewer.tiling.splits = blocks;
    while (2 * tiling_threads(method, &fewer.tiling) <=
           LESSER(tiling_threads(method, &tiling), 256))
        fewer.tiling.rows *= 2;
    return method_allows(method, bank->topic, &fewer) ? fewer.tiling : tiling;
}

struct product_constants {
    PRODUCT_CONSTANTS(CONSTANT_MEMBER)
};

// The four shaders number their constants alike: the weights' five, the product's, then up to three
// more.
static struct gpu_variant tiled_variant(const struct method *method, const struct bank *bank,
                                        struct tiling tiling, struct product_constants product)
{
    bool ternary = bank->topic == TOPIC_TERNARY;
    struct {
        union {
            struct unit_constants unit;
            struct {
                TRIT_CONSTANTS(CONSTANT_MEMBER)
            } trits;
        };
        struct product_constants product;
        uint32_t last[3];
    } all = {.unit = unit_constants_of(bank),
             .product = product,
             .last = {tiling.depth, GREATER(tiling_exchanged(method, &tiling), 1),
                      parts_of(bank, product.SLICES)}};
    if (ternary)
        all.trits = (__typeof__(all.trits)){method->packing, bank->scales, bank->group,
                                            method->arithmetic.product};
    if (tiling.cores) {
        all.last[0] = method->features.core_side;
        all.last[1] = method->features.core_depth;
        all.last[2] = 1;
    }
    const struct gpu_shader *const shaders[2][2] = {{&blocks_shader, &blocks_cores_shader},
                                                    {&ternary_shader, &ternary_cores_shader}};
    return shader_variant(shaders[ternary][tiling.cores], tiling_threads(method, &tiling), &all,
                          sizeof all);
}

static struct gpu_grid grid_for(uint32_t x, uint32_t row_groups)
{
    uint32_t layers = DIVIDE_UP(row_groups, GRID_SIDE_MAX);
    return (struct gpu_grid){x, DIVIDE_UP(row_groups, layers), layers};
}

static void launch_dense(const struct launcher *launcher, const struct bank *bank,
                         const struct product_arguments *arguments)
{
    const struct method *method = launcher->method;
    struct dense_tiling tiling =
        method_choose(method, TOPIC_DENSE, condition_of(bank, launcher->width)).dense;
    uint32_t passes = DIVIDE_UP(launcher->width, tiling.columns);
    uint32_t threads =
        (method->exact ? EXACT_SUBGROUPS : tiling.subgroups) * method->features.subgroup;
    LAUNCH(launcher,
           VARIANT(dense, threads, bank_format(bank)->id, bank->inputs, tiling.rows,
                   DIVIDE_UP(launcher->width, passes), bank->biased, .NORMED = bank->norms),
           grid_for(passes, DIVIDE_UP(bank->outputs, tiling.rows)), *arguments);
}

// For columns that come `width` at a time, in at most `items` items.
static void launch_tiled(const struct launcher *launcher, const struct bank *bank, uint32_t width,
                         uint32_t items, struct product_constants product,
                         struct product_arguments arguments)
{
    const struct method *method = launcher->method;
    struct tiling tiling =
        fitted(method, bank, tiling_narrowed(tiling_of(method, bank, width), width));
    product.ROWS = tiling.rows;
    product.COLUMNS = tiling.columns;
    product.OWN_ROWS = tiling.own_rows;
    product.OWN_COLUMNS = tiling.own_columns;
    product.SPLITS = tiling.splits;
    product.SLICES =
        method->exact ? method_slices(method, bank->inputs, bank->outputs) : tiling.splits;
    arguments.passes = DIVIDE_UP(width, tiling.columns);
    uint32_t row_groups = DIVIDE_UP(bank->outputs, tiling.rows), x = items * arguments.passes;
    if (bank->experts)
        x = LESSER(x, GREATER(ROUTED_GROUPS / row_groups, EXPERTS_USED_MAX));
    LAUNCH(launcher, tiled_variant(method, bank, tiling, product), grid_for(x, row_groups),
           arguments);
}

static bool same_tilings(const struct method *method, const struct banks *banks, uint32_t width,
                         uint32_t other)
{
    FOR_EACH_BANK (bank, banks) {
        struct tiling a = tiling_of(method, bank, width), b = tiling_of(method, bank, other);
        if (memcmp(&a, &b, sizeof a) != 0)
            return false;
    }
    return true;
}

struct expert_lists expert_lists_of(const struct launcher *launcher, const struct placed_op *op)
{
    struct expert_lists lists = {0};
    uint32_t most = LESSER(launcher->width, EXPERT_ITEM_ROWS);
    for (uint32_t rows = 1; rows < most; rows *= 2)
        if (!same_tilings(launcher->method, &op->sides[SIDE_GATE_UP], rows, 2 * rows) ||
            !same_tilings(launcher->method, &op->sides[SIDE_DOWN], rows, 2 * rows))
            lists.limits[lists.count++] = rows;
    lists.limits[lists.count++] = most;
    for (uint32_t i = lists.count; i < EXPERT_LISTS; i++)
        lists.limits[i] = EXPERT_ITEM_ROWS;
    return lists;
}

// The long items go first, so that the short ones fill in around them.
static void launch_routed(const struct launcher *launcher, const struct placed_op *op,
                          const struct bank *bank, struct product_constants product,
                          struct product_arguments arguments)
{
    const struct layout *layout = launcher->layout;
    struct expert_lists lists = expert_lists_of(launcher, op);
    for (uint32_t i = lists.count; i-- > 0;) {
        uint32_t fewest_rows = i ? lists.limits[i - 1] + 1 : 1;
        arguments.live = layout->tallies + i * sizeof(uint32_t);
        arguments.items = layout->items + sizeof(struct expert_item) * i * layout->item_room;
        launch_tiled(launcher, bank, lists.limits[i],
                     LESSER(arguments.columns / fewest_rows, layout->item_room), product,
                     arguments);
    }
}

// Where a side's results go, and the floats between their columns.
static void aim(struct product_arguments *arguments, const struct layout *layout,
                const struct placed_op *placed, enum side side)
{
    const struct op *op = placed->op;
    arguments->result_stride = layout->ops->width;
    if (side == SIDE_IN) {
        arguments->results = op->kind == OP_HEAD ? layout->logits : layout->projected;
        arguments->result_stride = layout_stride(op->in.outputs);
    } else if (side == SIDE_GATE_UP) {
        arguments->results = layout->expert_projected;
        arguments->result_stride = op->experts.gate_up.outputs;
    } else if (op->kind == OP_EXPERTS) {
        uint64_t column = side == SIDE_OUT ? layout->shared_column : 0;
        arguments->results = layout->expert_results + column * layout->ops->width * sizeof(float);
    } else {
        arguments->results = placed->residual;
        arguments->accumulate = true;
    }
}

void launch_bank(const struct launcher *launcher, const struct placed_op *op, enum side side,
                 const struct bank *bank)
{
    const struct layout *layout = launcher->layout;
    uint32_t columns = launcher->width * (bank->experts ? op->op->experts.used : 1);
    struct product_arguments arguments = {
        .live = launch_live_rows(launcher, op),
        .weights = bank->weights,
        .codebook = bank->codebook,
        .biases = bank->biases,
        .feed = bank->norms ? op->residual : layout->feeds[bank->feed],
        .norm = op->norm,
        .sources = layout->sources,
        .inputs = bank->inputs,
        .outputs = bank->outputs,
        .feed_columns = side == SIDE_DOWN ? columns : launcher->width,
        .columns = columns,
        .item_room = layout->item_room,
        .first_expert = bank->first_expert,
        .experts = bank->experts,
        .limit = bank->experts ? op->op->experts.limit : 0,
        .epsilon = layout->ops->epsilon,
    };
    struct product_constants product = {.BIASED = bank->biased};
    aim(&arguments, layout, op, side);
    arguments.results += bank->first_output * sizeof(float);
    if (bank->paired) {
        arguments.results =
            layout->feeds[op->sides[bank->experts ? SIDE_DOWN : SIDE_OUT].all->feed];
        product.ACTIVATION = 1 + (bank->experts ? op->op->experts.activation : ACTIVATION_SILU);
    }
    if (bank->experts) {
        product.ROUTED = side == SIDE_DOWN ? ROUTED_FROM_CHOICES : ROUTED_FROM_ROWS;
        launch_routed(launcher, op, bank, product, arguments);
    } else if (bank->topic == TOPIC_DENSE) {
        launch_dense(launcher, bank, &arguments);
    } else {
        launch_tiled(launcher, bank, launcher->width, 1, product, arguments);
    }
}

// Last first: the small banks come last, and finish while the large one runs.
void launch_products(const struct launcher *launcher, const struct placed_op *op, enum side side)
{
    for (uint32_t i = op->sides[side].count; i-- > 0;)
        launch_bank(launcher, op, side, &op->sides[side].all[i]);
}

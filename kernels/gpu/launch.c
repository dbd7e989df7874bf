#include "kernels/gpu/launch.h"

#include <string.h>

enum { SURVEY_THREADS = 256 };

struct rotating rotating_for(const struct launcher *launcher, const struct bank *bank,
                             uint32_t wanted_values)
{
    uint32_t threads =
        LESSER(GREATER(bank->hadamard, wanted_values) / 4, launcher->method->features.threads_max);
    return (struct rotating){GREATER(bank->hadamard, 4 * threads), threads};
}

struct unit_constants unit_constants_of(const struct bank *bank)
{
    const struct codebook *codebook = bank_format(bank)->codebook;
    if (bank->topic != TOPIC_BLOCKS)
        return (struct unit_constants){FORMAT_F16, 64, 128, 0, 1}; // unused, but valid
    return (struct unit_constants){bank_format(bank)->id, bank_block_inputs(bank),
                                   bank_unit_bytes(bank), codebook ? codebook->width : 0,
                                   codebook ? cargo_codebook_entries(codebook) : 1};
}

static void launch_embedding(const struct launcher *launcher, const struct placed_op *op,
                             const struct bank *table)
{
    const struct layout *layout = launcher->layout;
    const struct embed_arguments arguments = {
        .counts = layout->step,
        .rows = layout->step + layout->offsets.rows,
        .table = table->weights,
        .codebook = table->codebook,
        .signs = table->signs,
        .residual = op->residual,
        .width = table->inputs,
        .first_token = table->first_row,
        .tokens = table->outputs,
    };
    struct rotating shape = rotating_for(launcher, table, 512);
    struct unit_constants unit = unit_constants_of(table);
    struct gpu_grid grid = {DIVIDE_UP(table->inputs, shape.values), launcher->width, 1};
    LAUNCH(launcher,
           VARIANT(embed, shape.threads, unit.FORMAT, unit.UNIT_INPUTS, unit.UNIT_BYTES,
                   unit.CODEBOOK_WIDTH, unit.CODEBOOK_ENTRIES, launcher->method->packing,
                   table->scales, table->hadamard),
           grid, arguments);
}

void launch_route(const struct launcher *launcher, const struct placed_op *op)
{
    const struct layout *layout = launcher->layout;
    const struct experts *experts = &op->op->experts;
    bool shared = op->op->out.part_count != 0;
    struct route_arguments arguments = {
        .counts = layout->step,
        .logits =
            layout->projected + sizeof(float) * (op->op->in.outputs - experts->count - shared),
        .choices = layout->choices,
        .sources = layout->sources,
        .items = layout->items,
        .tallies = layout->tallies,
        .stride = layout_stride(op->op->in.outputs),
        .item_room = layout->item_room,
        .shared_column = layout->shared_column,
    };
    struct expert_lists lists = expert_lists_of(launcher, op);
    memcpy(arguments.limits, lists.limits, sizeof lists.limits);
    uint32_t threads = launcher->width <= 8 ? 256 : launcher->method->features.threads_max;
    LAUNCH(launcher,
           VARIANT(route, threads, experts->count, experts->used, shared, experts->normalised,
                   launcher->width == 1),
           ((struct gpu_grid){1, 1, 1}), arguments);
}

// Each of the shared expert's stages runs beside one of the routed ones'.
static void launch_experts(const struct launcher *launcher, const struct placed_op *op)
{
    const struct banks *in = &op->sides[SIDE_IN];
    uint32_t first_logit = op->op->out.part_count ? 2 * op->op->out.inputs : 0;
    launch_feeds(launcher, op, SIDE_IN);
    launch_feeds(launcher, op, SIDE_GATE_UP);
    FOR_EACH_BANK (bank, in)
        if (bank->norms)
            launch_bank(launcher, op, SIDE_IN, bank);
    launch_barrier(launcher);

    bool router_is_late = false;
    FOR_EACH_BANK (bank, in) {
        if (!bank->norms)
            launch_bank(launcher, op, SIDE_IN, bank);
        router_is_late |= !bank->norms && bank->first_output + bank->outputs > first_logit;
    }
    if (router_is_late)
        launch_barrier(launcher);
    launch_route(launcher, op);
    launch_barrier(launcher);

    launch_products(launcher, op, SIDE_GATE_UP);
    launch_feeds(launcher, op, SIDE_OUT);
    launch_barrier(launcher);
    if (launch_feeds(launcher, op, SIDE_DOWN))
        launch_barrier(launcher);
    launch_products(launcher, op, SIDE_OUT);
    launch_products(launcher, op, SIDE_DOWN);
}

static void launch_layer(const struct launcher *launcher, const struct placed_op *op)
{
    enum op_kind kind = op->op->kind;
    launch_feeds(launcher, op, SIDE_IN);
    launch_barrier(launcher);
    launch_products(launcher, op, SIDE_IN);
    if (kind == OP_HEAD)
        return;
    launch_barrier(launcher);
    if (kind != OP_FEED_FORWARD) {
        (kind == OP_ATTENTION ? launch_attention : launch_delta_net)(launcher, op);
        launch_barrier(launcher);
    }
    if (launch_feeds(launcher, op, SIDE_OUT))
        launch_barrier(launcher);
    launch_products(launcher, op, SIDE_OUT);
}

void launch_op(const struct launcher *launcher, const struct placed_op *op)
{
    if (op->op->kind == OP_EXPERTS)
        launch_experts(launcher, op);
    else if (op->op->kind != OP_EMBED)
        launch_layer(launcher, op);
    else
        FOR_EACH_BANK (table, &op->sides[SIDE_IN])
            launch_embedding(launcher, op, table);
    launch_barrier(launcher);
}

void launch_sampling(const struct launcher *launcher)
{
    const struct layout *layout = launcher->layout;
    uint32_t vocabulary = layout->ops->vocabulary;
    const struct sample_arguments arguments = {
        .counts = layout->step,
        .host_draws = layout->host_draws,
        .adjustments = layout->host_adjustments,
        .draws = layout->draws,
        .logits = layout->logits,
        .peaks = layout->peaks,
        .tokens = layout->host_tokens,
        .stride = layout_stride(vocabulary),
    };
    uint32_t surveyed = SURVEY_CHUNK * SURVEY_THREADS / launcher->method->features.subgroup;
    struct gpu_grid each = {1, launcher->width, 1};
    struct gpu_grid chunks = {DIVIDE_UP(vocabulary, surveyed), launcher->width, 1};
    LAUNCH(launcher, VARIANT(adjust, SURVEY_THREADS, vocabulary), each, arguments);
    launch_barrier(launcher);
    LAUNCH(launcher, VARIANT(survey, SURVEY_THREADS, vocabulary), chunks, arguments);
    launch_barrier(launcher);
    LAUNCH(launcher, VARIANT(choose, launcher->method->features.threads_max, vocabulary), each,
           arguments);
    launch_barrier(launcher);
}

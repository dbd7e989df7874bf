#include "kernels/gpu/launch.h"

enum { SURVEY_THREADS = 256 };

static void launch_embedding(const struct launcher *launcher, const struct placed_op *op)
{
    const struct layout *layout = launcher->layout;
    const struct bank *table = op->in.banks;
    const struct embed_arguments arguments = {
        .counts = layout->step,
        .rows = layout->step + layout->offsets.rows,
        .table = table->weights,
        .signs = op->in.signs,
        .residual = layout->residual,
        .width = table->inputs,
        .row_bytes = (uint32_t)matrix_row_bytes(&table->parts->matrix),
    };
    uint32_t threads = rotating_threads(launcher, table);
    struct gpu_grid grid = {DIVIDE_UP(table->inputs, rotating_values(table)), launcher->width, 1};
    LAUNCH(launcher,
           VARIANT(embed, threads, .FORMAT = table->scales ? 0 : table->parts->matrix.format->id,
                   .PACKING = launcher->method->packing, .SCALES = table->scales,
                   .HADAMARD = table->hadamard),
           grid, arguments);
    launch_barrier(launcher);
}

void launch_op(const struct launcher *launcher, const struct placed_op *op)
{
    enum op_kind kind = op->op->kind;
    if (kind == OP_EMBED) {
        launch_embedding(launcher, op);
        return;
    }
    launch_feeds(launcher, op, SIDE_IN);
    launch_products(launcher, op, SIDE_IN);
    if (kind == OP_HEAD)
        return;
    if (kind == OP_ATTENTION)
        launch_attention(launcher, op);
    if (kind == OP_DELTA_NET)
        launch_delta_net(launcher, op);
    launch_feeds(launcher, op, SIDE_OUT);
    launch_products(launcher, op, SIDE_OUT);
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
    LAUNCH(launcher, VARIANT(choose, launcher->method->features.threads_max, vocabulary), each, arguments);
    launch_barrier(launcher);
}

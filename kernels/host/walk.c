// One step through the list of ops. Rows meet only inside the products and the mixers.
#include "kernels/host/host.h"

#include "kernels/host/vectors.h"

#include <math.h>

void host_normalize(const struct host *host, float *result, const float *values,
                    const float *weights, uint32_t count)
{
    float mean_square = host->kernels->dot(values, values, count) / (float)count;
    vector_multiply(result, values, weights, 1 / sqrtf(mean_square + host->ops->epsilon), count);
}

static void transform(const struct host *host, float *values, uint32_t count, uint32_t block)
{
    for (uint32_t at = 0; at < count; at += block)
        host->kernels->hadamard(values + at, block);
}

// Carries the transform's normalisation too, whether that comes before or after.
static void apply_signs(float *result, const float *values, const struct rotation *rotation,
                        uint32_t count)
{
    vector_multiply(result, values, rotation->signs, 1 / sqrtf((float)rotation->block), count);
}

static void embed_row(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    const struct projection *table = &host->op->in;
    uint32_t width = host->ops->width;
    float *stream = host->stream + (size_t)row * width;
    matrix_decode_row(stream, &table->parts[0].matrix, host->step->tokens[row]);
    if (table->parts[0].rotated) {
        transform(host, stream, width, table->rotation.block);
        apply_signs(stream, stream, &table->rotation, width);
    }
}

static void rotate_row(const struct host *host, const struct projection *projection, uint32_t row)
{
    if (!projection->rotation.block)
        return;
    size_t at = (size_t)row * projection->inputs;
    apply_signs(host->rotated + at, host->input + at, &projection->rotation, projection->inputs);
    transform(host, host->rotated + at, projection->inputs, projection->rotation.block);
}

static void prepare_in(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    size_t source = host->op->kind == OP_HEAD ? host->step->output_rows[row] : row;
    uint32_t width = host->ops->width;
    host_normalize(host, host->input + (size_t)row * width, host->stream + source * width,
                   host->op->norm, width);
    rotate_row(host, &host->op->in, row);
}

static void prepare_out(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    rotate_row(host, &host->op->out, row);
}

static void feed_forward_row(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    uint32_t count = host->op->out.inputs;
    const float *gates = host->projected + (size_t)row * 2 * count, *ups = gates + count;
    float *result = host->input + (size_t)row * count;
    vector_multiply(result, gates, ups, 1, count);
    host->kernels->gate(result, result, gates, count);
}

static void add_row(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    size_t width = host->ops->width;
    float *stream = host->stream + row * width;
    vector_add(stream, stream, host->projected + row * width, width);
}

static void project(struct host *host, bool out, uint32_t rows, float *results)
{
    pool_run(host->pool, out ? prepare_out : prepare_in, host, rows);
    uint32_t number = 2 * (uint32_t)(host->op - host->ops->ops) + out;
    host->kernels->multiply(host,
                            &(struct product){.projection = host_projection(host->ops, number),
                                              .number = number,
                                              .rows = rows,
                                              .plain = host->input,
                                              .rotated = host->rotated,
                                              .results = results});
}

static void run_layer(struct host *host)
{
    uint32_t rows = host->step->row_count;
    project(host, false, rows, host->projected);
    if (host->op->kind == OP_ATTENTION)
        host_mix_attention(host);
    else if (host->op->kind == OP_DELTA_NET)
        host_mix_delta_net(host);
    else
        pool_run(host->pool, feed_forward_row, host, rows);
    project(host, true, rows, host->projected);
    pool_run(host->pool, add_row, host, rows);
}

void host_walk(struct host *host)
{
    host->op = host->ops->ops;
    pool_run(host->pool, embed_row, host, host->step->row_count);
    for (host->op++; host->op->kind != OP_HEAD; host->op++)
        run_layer(host);
    if (host->step->output_count)
        project(host, false, host->step->output_count, host->logits);
}

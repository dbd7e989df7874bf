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

struct projecting {
    const struct host *host;
    enum product_role role;
    struct product product;
};

static void prepare_row(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct projecting *job = context;
    const struct host *host = job->host;
    if (job->role == PRODUCT_IN || job->role == PRODUCT_GATE_UP) {
        size_t source = job->role == PRODUCT_GATE_UP ? host->routes.sources[row]
                        : host->op->kind == OP_HEAD  ? host->step->output_rows[row]
                                                     : row;
        uint32_t width = host->ops->width;
        host_normalize(host, host->input + (size_t)row * width, host->stream + source * width,
                       host->op->norm, width);
    }
    rotate_row(host, job->product.projection, row);
}

static void add_biases(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct product *product = context;
    const struct projection *projection = product->projection;
    float *result = product->results + (size_t)row * projection->outputs;
    size_t expert = product_batch(product, row)->expert;
    for (uint32_t i = 0; i < projection->part_count; i++) {
        const struct projection_part *part = &projection->parts[i];
        size_t count = part->matrix.outputs;
        for (size_t j = 0; part->bias && j < count; j++)
            result[j] += part->bias[expert * count + j];
        result += count;
    }
}

void host_project(struct host *host, enum product_role role, float *results)
{
    uint32_t number = PRODUCT_ROLES * (uint32_t)(host->op - host->ops->ops) + role;
    uint32_t rows = host->op->kind == OP_HEAD ? host->step->output_count : host->step->row_count;
    struct host_batch all = {.rows = rows};
    struct projecting job = {host, role,
                             .product = {.projection = host_projection(host->ops, number),
                                         .number = number,
                                         .rows = rows,
                                         .batch_count = 1,
                                         .batches = &all,
                                         .plain = host->input,
                                         .rotated = host->rotated,
                                         .results = results}};
    struct product *product = &job.product;
    if (role >= PRODUCT_GATE_UP) {
        product->rows *= host->op->experts.used;
        product->batch_count = host->routes.batch_count;
        product->batches = host->routes.batches;
        product->batch_of_row = host->routes.batch_of_row;
    }
    pool_run(host->pool, prepare_row, &job, product->rows);
    host->kernels->multiply(host, product);
    bool biased = false;
    for (uint32_t i = 0; i < product->projection->part_count; i++)
        biased |= product->projection->parts[i].bias != NULL;
    if (biased)
        pool_run(host->pool, add_biases, product, product->rows);
}

void host_gate_up(const struct host *host, float *result, const float *gates, uint32_t count)
{
    vector_multiply(result, gates, gates + count, 1, count);
    host->kernels->gate(result, result, gates, count);
}

static void feed_forward_row(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    uint32_t count = host->op->out.inputs;
    host_gate_up(host, host->input + (size_t)row * count, host->projected + (size_t)row * 2 * count,
                 count);
}

static void add_row(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    size_t width = host->ops->width;
    float *stream = host->stream + row * width;
    vector_add(stream, stream, host->projected + row * width, width);
}

static void run_layer(struct host *host)
{
    uint32_t rows = host->step->row_count;
    host_project(host, PRODUCT_IN, host->projected);
    if (host->op->kind == OP_EXPERTS) {
        host_run_experts(host);
        return;
    }
    if (host->op->kind == OP_ATTENTION)
        host_mix_attention(host);
    else if (host->op->kind == OP_DELTA_NET)
        host_mix_delta_net(host);
    else
        pool_run(host->pool, feed_forward_row, host, rows);
    host_project(host, PRODUCT_OUT, host->projected);
    pool_run(host->pool, add_row, host, rows);
}

void host_walk(struct host *host)
{
    host->op = host->ops->ops;
    pool_run(host->pool, embed_row, host, host->step->row_count);
    for (host->op++; host->op->kind != OP_HEAD; host->op++)
        run_layer(host);
    if (host->step->output_count)
        host_project(host, PRODUCT_IN, host->logits);
}

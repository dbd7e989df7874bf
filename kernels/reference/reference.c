// The arithmetic at its plainest, all in f32 or better: what the other executors are judged by.
// It reads the weights where the file has them.
#include "kernels/host/host.h"

#include <math.h>
#include <string.h>

enum { ROWS_PER_ITEM = 16 };

static float dot(const float *a, const float *b, uint32_t count)
{
    // Eight sums, or a large model would wait minutes for one chain of additions.
    double sums[8] = {0}, total = 0;
    for (size_t i = 0; i < count; i += 8)
        for (size_t j = 0; j < 8; j++)
            sums[j] += (double)a[i + j] * b[i + j];
    for (size_t j = 0; j < 8; j++)
        total += sums[j];
    return (float)total;
}

static void gate(float *result, const float *values, const float *gates, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        result[i] = values[i] / (1 + expf(-gates[i]));
}

static void hadamard(float *values, uint32_t block)
{
    for (uint32_t stride = 1; stride < block; stride *= 2) {
        for (uint32_t i = 0; i < block; i++) {
            if (i & stride)
                continue;
            float a = values[i], b = values[i + stride];
            values[i] = a + b;
            values[i + stride] = a - b;
        }
    }
}

// One part of a product.
struct multiplication {
    const struct host *host;
    const struct product *product;
    const struct matrix *matrix;
    const float *inputs;
    float *results;
};

static void multiply_rows(void *context, uint32_t item, uint32_t worker)
{
    const struct multiplication *job = context;
    uint32_t slices = DIVIDE_UP(job->matrix->outputs, ROWS_PER_ITEM);
    struct host_batch batch = job->product->batches[item / slices];
    struct matrix matrix = matrix_of_expert(*job->matrix, batch.expert);
    float *weights = (float *)job->host->own + (size_t)worker * job->host->inputs_max;
    uint32_t first = item % slices * ROWS_PER_ITEM;
    for (uint32_t output = first; output < LESSER(first + ROWS_PER_ITEM, matrix.outputs);
         output++) {
        matrix_decode_row(weights, &matrix, output);
        for (size_t row = batch.first; row < batch.first + batch.rows; row++)
            job->results[row * job->product->projection->outputs + output] =
                dot(weights, job->inputs + row * matrix.inputs, matrix.inputs);
    }
}

static void multiply(struct host *host, const struct product *product)
{
    struct multiplication job = {host, product, .results = product->results};
    for (uint32_t i = 0; i < product->projection->part_count; i++) {
        const struct projection_part *part = &product->projection->parts[i];
        job.matrix = &part->matrix;
        job.inputs = part->rotated ? product->rotated : product->plain;
        pool_run(host->pool, multiply_rows, &job,
                 product->batch_count * DIVIDE_UP(part->matrix.outputs, ROWS_PER_ITEM));
        job.results += part->matrix.outputs;
    }
}

// A page holds, for each position, its key and then its value.
static float *page_entry(void *page, uint32_t position, uint32_t size)
{
    return (float *)page + (size_t)(position % PAGE_TOKENS) * 2 * size;
}

static void store(const struct host *host, void *page, uint32_t place, const float *key,
                  const float *value)
{
    uint32_t size = host->op->attention.head_size;
    memcpy(page_entry(page, place, size), key, size * sizeof *key);
    memcpy(page_entry(page, place, size) + size, value, size * sizeof *value);
}

static void attend_head(void *context, uint32_t item, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    const struct attention *attention = &host->op->attention;
    uint32_t row = item / attention->heads, head = item % attention->heads;
    uint32_t kv_head = head / (attention->heads / attention->kv_heads), size = attention->head_size;
    const float *query = host_query(host, row, head);
    struct host_row at = host->rows[row];

    // The softmax is kept relative to the largest score so far.
    double top = attention->sinks ? attention->sinks[head] : -INFINITY;
    double total = attention->sinks ? 1 : 0, sums[HEAD_SIZE_MAX] = {0};
    for (uint32_t position = host_first_visible(host, at.position); position <= at.position;
         position++) {
        const float *key = page_entry(host_page(host, at.run, position, kv_head), position, size);
        const float *value = key + size;
        double score = dot(query, key, size) / sqrt(size), new_top = GREATER(top, score);
        double fade = exp(top - new_top), weight = exp(score - new_top);
        for (uint32_t i = 0; i < size; i++)
            sums[i] = sums[i] * fade + weight * value[i];
        total = total * fade + weight;
        top = new_top;
    }
    float *result = host_head_result(host, row, head);
    for (uint32_t i = 0; i < size; i++)
        result[i] = (float)(sums[i] / total);
}

static void attend(struct host *host)
{
    pool_run(host->pool, attend_head, host, host->step->row_count * host->op->attention.heads);
}

// The state is [value][key].
static void delta_rule(const struct host *host, float *result, float *state,
                       const struct delta_inputs *inputs)
{
    uint32_t size = host->op->delta_net.head_size;
    for (uint32_t v = 0; v < size; v++, state += size) {
        float recalled = inputs->decay * dot(state, inputs->key, size);
        float change = inputs->strength * (inputs->value[v] - recalled);
        for (uint32_t k = 0; k < size; k++)
            state[k] = inputs->decay * state[k] + change * inputs->key[k];
        result[v] = dot(state, inputs->query, size);
    }
}

static void lay_out(struct host *host)
{
    host->own = HOST_TAKE(host, work, float, (uint64_t)pool_size(host->pool) * host->inputs_max);
    // The weights are not copied, but every step reads them all, so they need the room.
    for (uint32_t number = 0; number < PRODUCT_ROLES * host->ops->count; number++) {
        const struct projection *projection = host_projection(host->ops, number);
        for (uint32_t i = 0; i < projection->part_count; i++)
            host->footprint.weights +=
                host_copies(host->ops, number) * matrix_bytes(&projection->parts[i].matrix);
    }
}

struct executor *reference_executor_open(const struct executor_options *options,
                                         struct error *error)
{
    (void)error;
    static const struct host_kernels kernels = {
        .cache_value_bytes = sizeof(float),
        .lay_out = lay_out,
        .multiply = multiply,
        .store = store,
        .attend = attend,
        .delta_rule = delta_rule,
        .dot = dot,
        .gate = gate,
        .hadamard = hadamard,
    };
    return &host_open(&kernels, "reference", options->threads)->executor;
}

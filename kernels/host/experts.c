// Routed experts. A step's choices are sorted by expert, so that each expert's weights are read
// once for all the rows that chose it.
#include "kernels/host/host.h"

#include "kernels/host/vectors.h"

#include <math.h>

void host_lay_out_experts(struct host *host, const struct op *op, uint32_t op_count)
{
    (void)op_count;
    uint64_t rows = host->capacity.rows, choices = rows * op->experts.used;
    uint64_t shared_values = op->out.part_count ? rows * host->ops->width : 0;
    host->routes = (struct host_routes){
        .choices = HOST_TAKE(host, work, struct host_choice, choices),
        .sources = HOST_TAKE(host, work, uint32_t, choices),
        .batch_of_row = HOST_TAKE(host, work, uint32_t, choices),
        .batches = HOST_TAKE(host, work, struct host_batch, op->experts.count),
        .shared_weights = HOST_TAKE(host, work, float, rows),
        .shared = HOST_TAKE(host, work, float, shared_values),
    };
}

static struct host_choice *choices_of(const struct host *host, size_t row)
{
    return host->routes.choices + row * host->op->experts.used;
}

// Even among NaNs, the choices are valid experts, and all different.
static void choose(struct host_choice *choices, const float *logits, const struct experts *experts)
{
    for (uint32_t expert = 0; expert < experts->count; expert++) {
        uint32_t place = LESSER(expert, experts->used);
        for (; place > 0 && logits[expert] > logits[choices[place - 1].expert]; place--)
            if (place < experts->used)
                choices[place] = choices[place - 1];
        if (place < experts->used)
            choices[place].expert = expert;
    }
    float top = logits[choices[0].expert];
    double total = 0;
    for (uint32_t i = 0; i < (experts->normalised ? experts->used : experts->count); i++)
        total += expf(logits[experts->normalised ? choices[i].expert : i] - top);
    for (uint32_t i = 0; i < experts->used; i++)
        choices[i].weight = (float)(expf(logits[choices[i].expert] - top) / total);
}

static void route_row(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    const struct op *op = host->op;
    uint32_t middle = op->out.part_count ? op->out.inputs : 0; // of the shared expert
    const float *projected = host->projected + (size_t)row * op->in.outputs;
    const float *logits = projected + (size_t)2 * middle;
    choose(choices_of(host, row), logits, &op->experts);
    if (middle) {
        host_gate_up(host, host->input + (size_t)row * middle, projected, middle);
        host->routes.shared_weights[row] = 1 / (1 + expf(-logits[op->experts.count]));
    }
}

static void sort_choices(struct host *host)
{
    const struct experts *experts = &host->op->experts;
    struct host_routes *routes = &host->routes;
    uint32_t count = host->step->row_count * experts->used;
    uint32_t takers[EXPERTS_MAX] = {0}, batch_of_expert[EXPERTS_MAX] = {0};
    for (uint32_t i = 0; i < count; i++)
        takers[routes->choices[i].expert]++;
    routes->batch_count = 0;
    for (uint32_t expert = 0, first = 0; expert < experts->count; first += takers[expert++]) {
        batch_of_expert[expert] = routes->batch_count;
        if (takers[expert])
            routes->batches[routes->batch_count++] = (struct host_batch){expert, first, 0};
    }
    for (uint32_t i = 0; i < count; i++) {
        struct host_choice *choice = &routes->choices[i];
        struct host_batch *batch = &routes->batches[batch_of_expert[choice->expert]];
        choice->place = batch->first + batch->rows++;
        routes->sources[choice->place] = i / experts->used;
        routes->batch_of_row[choice->place] = batch_of_expert[choice->expert];
    }
}

static void activate(void *context, uint32_t place, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    const struct experts *experts = &host->op->experts;
    uint32_t count = experts->down.inputs;
    float *gates = host->projected + (size_t)place * 2 * count, *ups = gates + count;
    float *result = host->input + (size_t)place * count;
    if (experts->activation != ACTIVATION_SILU) {
        vector_clamp(gates, -INFINITY, experts->limit, count);
        vector_clamp(ups, -experts->limit, experts->limit, count);
    }
    if (experts->activation != ACTIVATION_OSS) {
        host_gate_up(host, result, gates, count);
        return;
    }
    vector_multiply(result, gates, ups, 1, count);
    vector_add(result, result, gates, count);
    vector_scale(gates, gates, 1.702F, count);
    host->kernels->gate(result, result, gates, count);
}

static void add_experts(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    const struct host_choice *choices = choices_of(host, row);
    size_t width = host->ops->width;
    float *stream = host->stream + row * width;
    for (uint32_t i = 0; i < host->op->experts.used; i++)
        vector_add_scaled(stream, host->projected + choices[i].place * width, choices[i].weight,
                          width);
    if (host->op->out.part_count)
        vector_add_scaled(stream, host->routes.shared + row * width,
                          host->routes.shared_weights[row], width);
}

void host_run_experts(struct host *host)
{
    uint32_t rows = host->step->row_count;
    pool_run(host->pool, route_row, host, rows);
    if (host->op->out.part_count)
        host_project(host, PRODUCT_OUT, host->routes.shared);
    sort_choices(host);
    host_project(host, PRODUCT_GATE_UP, host->projected);
    pool_run(host->pool, activate, host, rows * host->op->experts.used);
    host_project(host, PRODUCT_DOWN, host->projected);
    pool_run(host->pool, add_experts, host, rows);
}

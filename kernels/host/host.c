// The executor's methods.
#include "kernels/host/host.h"

#include "kernels/host/sampler.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

void *host_take(struct host *host, uint64_t *account, uint64_t count, size_t size)
{
    *account += count * size;
    return host->measuring ? NULL : arena_take(&host->arena, count, size);
}

const struct projection *host_projection(const struct op_list *ops, uint32_t number)
{
    static const struct projection none;
    const struct op *op = &ops->ops[number / PRODUCT_ROLES];
    enum product_role role = number % PRODUCT_ROLES;
    if (role == PRODUCT_IN || role == PRODUCT_OUT)
        return op->kind == OP_EMBED ? &none : role == PRODUCT_IN ? &op->in : &op->out;
    if (op->kind != OP_EXPERTS)
        return &none;
    return role == PRODUCT_GATE_UP ? &op->experts.gate_up : &op->experts.down;
}

// NULL for a product that is not routed.
static const struct experts *experts_of(const struct op_list *ops, uint32_t number)
{
    const struct op *op = &ops->ops[number / PRODUCT_ROLES];
    bool routed = op->kind == OP_EXPERTS && number % PRODUCT_ROLES >= PRODUCT_GATE_UP;
    return routed ? &op->experts : NULL;
}

uint32_t host_copies(const struct op_list *ops, uint32_t number)
{
    const struct experts *experts = experts_of(ops, number);
    return experts ? experts->count : 1;
}

static void lay_out_vectors(struct host *host)
{
    const struct op_list *ops = host->ops;
    host->inputs_max = ops->width;
    host->rows_max = host->capacity.rows;
    uint64_t stream = (uint64_t)host->capacity.rows * ops->width, inputs = stream, outputs = stream;
    // The head, which is last, writes the logits instead.
    for (uint32_t number = 0; number < PRODUCT_ROLES * (ops->count - 1); number++) {
        const struct projection *projection = host_projection(ops, number);
        const struct experts *experts = experts_of(ops, number);
        uint32_t rows = host->capacity.rows * (experts ? experts->used : 1);
        host->inputs_max = GREATER(host->inputs_max, projection->inputs);
        host->rows_max = GREATER(host->rows_max, rows);
        inputs = GREATER(inputs, (uint64_t)rows * projection->inputs);
        outputs = GREATER(outputs, (uint64_t)rows * projection->outputs);
    }
    host->stream = HOST_TAKE(host, work, float, stream);
    host->input = HOST_TAKE(host, work, float, inputs);
    host->rotated = HOST_TAKE(host, work, float, inputs);
    host->projected = HOST_TAKE(host, work, float, outputs);
}

static void lay_out_mixers(struct host *host, enum op_kind kind,
                           void (*lay_out_kind)(struct host *, const struct op *, uint32_t))
{
    const struct op *last = NULL;
    uint32_t count = 0;
    for (uint32_t i = 0; i < host->ops->count; i++) {
        if (host->ops->ops[i].kind == kind) {
            last = &host->ops->ops[i];
            count++;
        }
    }
    if (last)
        lay_out_kind(host, last, count);
}

// Measuring and loading both come through here, so the plan cannot differ from what is taken.
static void lay_out(struct host *host, const struct op_list *ops, const struct capacity *capacity)
{
    host->ops = ops;
    host->capacity = *capacity;
    host->footprint = (struct footprint){0};
    lay_out_vectors(host);
    uint64_t workers = pool_size(host->pool);
    host->rows = HOST_TAKE(host, work, struct host_row, capacity->rows);
    host->logits = HOST_TAKE(host, work, float, (uint64_t)capacity->outputs * ops->vocabulary);
    host->candidates = HOST_TAKE(host, work, struct candidate, workers * ops->vocabulary);
    lay_out_mixers(host, OP_ATTENTION, host_lay_out_attention);
    lay_out_mixers(host, OP_DELTA_NET, host_lay_out_delta_net);
    lay_out_mixers(host, OP_EXPERTS, host_lay_out_experts);
    host->kernels->lay_out(host);
}

static struct footprint measure(const struct executor *executor, const struct op_list *ops,
                                const struct capacity *capacity)
{
    struct host trial = *(const struct host *)executor;
    trial.measuring = true;
    lay_out(&trial, ops, capacity);
    return trial.footprint;
}

static bool load(struct executor *executor, const struct op_list *ops,
                 const struct capacity *capacity, struct error *error)
{
    (void)error;
    struct host *host = (struct host *)executor;
    assert(capacity->slots <= SLOTS_MAX);
    lay_out(host, ops, capacity);
    if (host->kernels->load)
        host->kernels->load(host);
    return true;
}

static bool forward(struct executor *executor, const struct step *step, struct error *error)
{
    (void)error;
    struct host *host = (struct host *)executor;
    assert(step->row_count <= host->capacity.rows && step->output_count <= host->capacity.outputs);
    uint32_t row = 0;
    for (uint32_t i = 0; i < step->run_count; i++) {
        const struct run *run = &step->runs[i];
        assert(run->slot < host->capacity.slots && run->pending <= host->capacity.pending);
        host->first_rows[i] = row;
        for (uint32_t offset = 0; offset < run->rows; offset++)
            host->rows[row++] = (struct host_row){run, run->position + offset};
    }
    assert(row == step->row_count);

    host->step = step;
    host->output_count = step->output_count;
    host_walk(host);
    for (const struct run *run = step->runs; run < step->runs + step->run_count; run++)
        host->committed[run->slot] = run->position + run->rows - run->pending;
    return true;
}

static bool wait_for_step(struct executor *executor, struct error *error)
{
    (void)executor, (void)error;
    return true; // `forward` returns only when it is done
}

static bool read_logits(struct executor *executor, uint32_t output, float *logits,
                        struct error *error)
{
    (void)error;
    const struct host *host = (struct host *)executor;
    assert(output < host->output_count);
    size_t vocabulary = host->ops->vocabulary;
    memcpy(logits, host->logits + output * vocabulary, vocabulary * sizeof *logits);
    return true;
}

struct sampling {
    const struct host *host;
    const struct draw *draws;
    uint32_t *tokens;
};

static void sample_output(void *context, uint32_t output, uint32_t worker)
{
    const struct sampling *job = context;
    size_t vocabulary = job->host->ops->vocabulary;
    job->tokens[output] =
        sampler_draw(job->host->logits + output * vocabulary, (uint32_t)vocabulary,
                     &job->draws[output], job->host->candidates + worker * vocabulary);
}

static bool sample(struct executor *executor, const struct draw *draws, uint32_t *tokens,
                   struct error *error)
{
    const struct host *host = (struct host *)executor;
    pool_run(host->pool, sample_output, &(struct sampling){host, draws, tokens},
             host->output_count);
    for (uint32_t output = 0; output < host->output_count; output++)
        if (tokens[output] == SAMPLER_NO_TOKEN)
            return FAIL(error, "the logits are not finite; the model's weights may be damaged, "
                               "so check the file against its published checksum");
    return true;
}

static void close_host(struct executor *executor)
{
    struct host *host = (struct host *)executor;
    pool_stop(host->pool);
    arena_free(&host->arena);
}

struct host *host_open(const struct host_kernels *kernels, const char *name, uint32_t threads)
{
    static const struct executor_methods methods = {
        .measure = measure,
        .load = load,
        .forward = forward,
        .wait = wait_for_step,
        .read_logits = read_logits,
        .sample = sample,
        .close = close_host,
    };
    struct arena arena = {0};
    struct host *host = TAKE(&arena, struct host, 1);
    *host = (struct host){.executor.methods = &methods, .kernels = kernels, .arena = arena};
    host->pool = pool_start(&host->arena, threads);
    threads = pool_size(host->pool);
    snprintf(host->executor.device, sizeof host->executor.device, "%s, %u thread%s", name, threads,
             threads == 1 ? "" : "s");
    return host;
}

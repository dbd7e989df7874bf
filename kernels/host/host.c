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
    const struct op *op = &ops->ops[number / 2];
    if (op->kind == OP_EMBED)
        return &none;
    return number % 2 ? &op->out : &op->in;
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
    host->inputs_max = ops->width;
    uint32_t outputs_max = ops->width;
    for (const struct op *op = ops->ops + 1; op->kind != OP_HEAD; op++) {
        host->inputs_max = GREATER(host->inputs_max, op->out.inputs);
        outputs_max = GREATER(outputs_max, op->in.outputs);
    }
    uint64_t rows = capacity->rows, workers = pool_size(host->pool);
    host->rows = HOST_TAKE(host, work, struct host_row, rows);
    host->stream = HOST_TAKE(host, work, float, rows * ops->width);
    host->input = HOST_TAKE(host, work, float, rows * host->inputs_max);
    host->rotated = HOST_TAKE(host, work, float, rows * host->inputs_max);
    host->projected = HOST_TAKE(host, work, float, rows *outputs_max);
    host->logits = HOST_TAKE(host, work, float, (uint64_t)capacity->outputs * ops->vocabulary);
    host->candidates = HOST_TAKE(host, work, struct candidate, workers * ops->vocabulary);
    lay_out_mixers(host, OP_ATTENTION, host_lay_out_attention);
    lay_out_mixers(host, OP_DELTA_NET, host_lay_out_delta_net);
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

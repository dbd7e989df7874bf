// The gated delta net, as a loop over tokens for each head.
//
// A slot's history holds projected rows: the last three that its state has taken in, which the
// convolution still needs, and then the pending ones. A run first replays those that it accepts.
#include "kernels/host/host.h"

#include "kernels/host/vectors.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum { EARLIER_ROWS = CONVOLUTION_TAPS - 1 };

// The rows that one run reads: `held` from the history, then its own.
struct tape {
    const struct run *run;
    float *history;
    const float *fresh;
    size_t row_values;
    uint32_t first_row; // in the step
    uint32_t held, pending_from, count;
};

static size_t state_values(const struct delta_net *net)
{
    return (size_t)net->head_size * net->head_size;
}

static size_t history_values(const struct host *host, const struct op *op)
{
    return (size_t)(EARLIER_ROWS + host->capacity.pending) * op->in.outputs;
}

void host_lay_out_delta_net(struct host *host, const struct op *op, uint32_t op_count)
{
    const struct delta_net *net = &op->delta_net;
    uint64_t nets = (uint64_t)op_count * host->capacity.slots;
    host->states = HOST_TAKE(host, state, float, nets * net->value_heads * state_values(net));
    host->histories = HOST_TAKE(host, state, float, nets *history_values(host, op));
    host->trial_state = HOST_TAKE(host, work, float, pool_size(host->pool) * state_values(net));
}

static size_t net_number(const struct host *host, const struct run *run)
{
    return (size_t)host->op->delta_net.state * host->capacity.slots + run->slot;
}

static struct tape open_tape(const struct host *host, uint32_t run_index)
{
    const struct run *run = &host->step->runs[run_index];
    uint32_t accepted = run->position ? run->position - host->committed[run->slot] : 0;
    assert(accepted <= host->capacity.pending && run->pending <= run->rows);
    struct tape tape = {
        .run = run,
        .history = host->histories + net_number(host, run) * history_values(host, host->op),
        .row_values = host->op->in.outputs,
        .first_row = host->first_rows[run_index],
        .held = EARLIER_ROWS + accepted,
    };
    tape.fresh = host->projected + tape.first_row * tape.row_values;
    tape.count = tape.held + run->rows;
    tape.pending_from = tape.count - run->pending;
    return tape;
}

static const float *tape_row(const struct tape *tape, uint32_t index)
{
    return index < tape->held ? tape->history + index * tape->row_values
                              : tape->fresh + (index - tape->held) * tape->row_values;
}

// Heads are numbered through q, k and v.
static void convolve(const struct host *host, float *restrict result, const struct tape *tape,
                     uint32_t index, uint32_t head)
{
    uint32_t size = host->op->delta_net.head_size;
    size_t first = (size_t)head * size;
    const float *taps = host->op->delta_net.convolution + first * CONVOLUTION_TAPS;
    const float *rows[CONVOLUTION_TAPS];
    for (uint32_t tap = 0; tap < CONVOLUTION_TAPS; tap++)
        rows[tap] = tape_row(tape, index - EARLIER_ROWS + tap) + first;
    for (uint32_t i = 0; i < size; i++, taps += CONVOLUTION_TAPS)
        result[i] = taps[0] * rows[0][i] + taps[1] * rows[1][i] + taps[2] * rows[2][i] +
                    taps[3] * rows[3][i];
    host->kernels->gate(result, result, result, size);
}

static void set_length(const struct host *host, float *values, uint32_t count, float length)
{
    float scale = length / sqrtf(host->kernels->dot(values, values, count) + host->ops->epsilon);
    vector_scale(values, values, scale, count);
}

static float softplus(float x)
{
    return x > 20 ? x : log1pf(expf(x));
}

static void gather_inputs(const struct host *host, struct delta_inputs *inputs,
                          const struct tape *tape, uint32_t index, uint32_t head)
{
    const struct delta_net *net = &host->op->delta_net;
    uint32_t key_head =
        net->neighbours_share ? head / (net->value_heads / net->key_heads) : head % net->key_heads;
    convolve(host, inputs->query, tape, index, key_head);
    convolve(host, inputs->key, tape, index, net->key_heads + key_head);
    convolve(host, inputs->value, tape, index, 2 * net->key_heads + head);
    set_length(host, inputs->query, net->head_size, 1 / sqrtf((float)net->head_size));
    set_length(host, inputs->key, net->head_size, 1);

    const float *betas = tape_row(tape, index) + tape->row_values - net->value_heads;
    const float *alphas = betas - net->value_heads;
    inputs->decay = expf(net->decay_rate[head] * softplus(alphas[head] + net->decay_bias[head]));
    inputs->strength = 1 / (1 + expf(-betas[head]));
}

static void write_result(const struct host *host, const float *values, uint32_t row, uint32_t head)
{
    const struct delta_net *net = &host->op->delta_net;
    uint32_t size = net->head_size, place = head;
    if (net->grouped)
        place = head % net->key_heads * (net->value_heads / net->key_heads) + head / net->key_heads;
    float *result = host->input + ((size_t)row * net->value_heads + place) * size;
    const float *gates = host->projected + (size_t)row * host->op->in.outputs +
                         delta_net_channels(net) + (size_t)head * size;
    host_normalize(host, result, values, net->head_norm, size);
    vector_multiply(result, result, gates, 1, size);
    host->kernels->gate(result, result, gates, size);
}

static void run_head(void *context, uint32_t item, uint32_t worker)
{
    const struct host *host = context;
    const struct delta_net *net = &host->op->delta_net;
    uint32_t head = item % net->value_heads;
    struct tape tape = open_tape(host, item / net->value_heads);
    size_t values = state_values(net);
    float *state = host->states + (net_number(host, tape.run) * net->value_heads + head) * values;
    if (tape.run->position == 0)
        memset(state, 0, values * sizeof *state);

    for (uint32_t index = EARLIER_ROWS; index < tape.count; index++) {
        if (index == tape.pending_from)
            state = memcpy(host->trial_state + worker * values, state, values * sizeof *state);
        struct delta_inputs inputs;
        float result[DELTA_HEAD_SIZE_MAX];
        gather_inputs(host, &inputs, &tape, index, head);
        host->kernels->delta_rule(host, result, state, &inputs);
        if (index >= tape.held)
            write_result(host, result, tape.first_row + index - tape.held, head);
    }
}

static void keep_history(void *context, uint32_t run_index, uint32_t worker)
{
    (void)worker;
    struct tape tape = open_tape(context, run_index);
    uint32_t first = tape.pending_from - EARLIER_ROWS;
    for (uint32_t index = first; index < tape.count; index++)
        memmove(tape.history + (index - first) * tape.row_values, tape_row(&tape, index),
                tape.row_values * sizeof(float));
}

void host_mix_delta_net(struct host *host)
{
    uint32_t runs = host->step->run_count;
    for (uint32_t i = 0; i < runs; i++) {
        struct tape tape = open_tape(host, i);
        if (tape.run->position == 0)
            memset(tape.history, 0, EARLIER_ROWS * tape.row_values * sizeof(float));
    }
    pool_run(host->pool, run_head, host, runs * host->op->delta_net.value_heads);
    pool_run(host->pool, keep_history, host, runs);
}

// What the two executors that run on the CPU share: their memory, the walk over the ops, and the
// book-keeping of pages and recurrent state. They differ in their arithmetic, `host_kernels`.
#pragma once

#include "kernels/executor.h"
#include "runtime/base/pool.h"

struct host;

// Consecutive rows of a product that go through the same expert's weights.
struct host_batch {
    uint32_t expert, first, rows;
};

// The projections of an op. A product's number is PRODUCT_ROLES * the op's index + its role.
enum product_role { PRODUCT_IN, PRODUCT_OUT, PRODUCT_GATE_UP, PRODUCT_DOWN, PRODUCT_ROLES };

// results[row] = the projection of plain[row] or, for its rotated parts, of rotated[row], without
// the biases. A projection that has no experts is one batch, of expert 0.
struct product {
    const struct projection *projection;
    uint32_t number;
    uint32_t rows, batch_count;
    const struct host_batch *batches;
    const uint32_t *batch_of_row; // NULL if there is only one
    const float *plain, *rotated;
    float *results;
};

static inline const struct host_batch *product_batch(const struct product *product, uint32_t row)
{
    return product->batches + (product->batch_of_row ? product->batch_of_row[row] : 0);
}

// One head's inputs to the delta rule at one position.
struct delta_inputs {
    float query[DELTA_HEAD_SIZE_MAX], key[DELTA_HEAD_SIZE_MAX], value[DELTA_HEAD_SIZE_MAX];
    float decay, strength;
};

// Every `count` is a multiple of 8.
struct host_kernels {
    uint32_t cache_value_bytes;

    // Takes the kernels' own memory with host_take. `load`, which may be NULL, then fills it.
    void (*lay_out)(struct host *host);
    void (*load)(struct host *host);

    void (*multiply)(struct host *host, const struct product *product);

    // `page` is one KV head's part of a page, laid out as these two please.
    void (*store)(const struct host *host, void *page, uint32_t place, const float *key,
                  const float *value);
    // Each row's queries, in host->projected, give its heads' results, in host->input.
    void (*attend)(struct host *host);

    // S = decay * S; S += strength * (value - S key) key'; result = S query. Zeros are S = 0.
    void (*delta_rule)(const struct host *host, float *result, float *state,
                       const struct delta_inputs *inputs);

    float (*dot)(const float *a, const float *b, uint32_t count);
    // result = values * logistic(gates); it may be one of them.
    void (*gate)(float *result, const float *values, const float *gates, uint32_t count);
    // In place, and not normalised.
    void (*hadamard)(float *values, uint32_t block);
};

struct host_row {
    const struct run *run;
    uint32_t position;
};

// One of the experts that a row of the step has chosen.
struct host_choice {
    uint32_t expert;
    uint32_t place; // among the rows of the experts' products
    float weight;
};

// The step's choices, sorted by expert.
struct host_routes {
    struct host_choice *choices;      // [row][used]
    uint32_t *sources, *batch_of_row; // [place]; a source is a row of the step
    struct host_batch *batches;
    uint32_t batch_count;
    float *shared_weights, *shared; // [row] and [row][width]
};

struct host {
    struct executor executor;
    const struct host_kernels *kernels;
    const void *variant; // these two are the kernels' own
    void *own;
    struct arena arena;
    struct pool *pool;

    const struct op_list *ops;
    struct capacity capacity;
    struct footprint footprint;
    bool measuring;
    uint32_t inputs_max, rows_max; // of any product

    // The step and op under way.
    const struct step *step;
    const struct op *op;
    struct host_row *rows;
    uint32_t first_rows[SLOTS_MAX]; // of each run
    uint32_t output_count;
    struct host_routes routes;

    // One vector for each row, each as wide as the op under way needs.
    float *stream, *input, *rotated, *projected, *logits;

    uint8_t *cache;     // [attention op][page][KV head]
    float *states;      // [delta-net op][slot][value head][size * size]
    float *histories;   // [delta-net op][slot][CONVOLUTION_TAPS - 1 + pending][in.outputs]
    float *trial_state; // [worker][size * size], for pending rows
    uint32_t committed[SLOTS_MAX]; // positions that each slot's state has taken in

    struct candidate *candidates; // [worker][vocabulary]
};

struct host *host_open(const struct host_kernels *kernels, const char *name, uint32_t threads);

// Adds to one of host->footprint's figures. Returns the memory, or NULL while only measuring.
void *host_take(struct host *host, uint64_t *account, uint64_t count, size_t size);
#define HOST_TAKE(host, account, type, count)                                                      \
    ((type *)host_take(host, &(host)->footprint.account, count, sizeof(type)))

// The projection with this product number; it has no parts where the op has none to multiply.
const struct projection *host_projection(const struct op_list *ops, uint32_t number);
// The copies of its matrices: one for each expert, or 1.
uint32_t host_copies(const struct op_list *ops, uint32_t number);

// result = rms(values, weights); they may be the same.
void host_normalize(const struct host *host, float *result, const float *values,
                    const float *weights, uint32_t count);

void host_walk(struct host *host);
// One projection of the op under way. PRODUCT_OUT and PRODUCT_DOWN read host->input.
void host_project(struct host *host, enum product_role role, float *results);
// result = silu(gate) * up, where up follows gate.
void host_gate_up(const struct host *host, float *result, const float *gates, uint32_t count);

void host_lay_out_experts(struct host *host, const struct op *op, uint32_t op_count);
// Takes the results of `in` from host->projected, and does all the rest of the op.
void host_run_experts(struct host *host);

// The mixers turn host->projected into host->input.
void host_lay_out_attention(struct host *host, const struct op *op, uint32_t op_count);
void host_mix_attention(struct host *host);
void host_lay_out_delta_net(struct host *host, const struct op *op, uint32_t op_count);
void host_mix_delta_net(struct host *host);

// For the attention op under way.
uint32_t host_first_visible(const struct host *host, uint32_t position);
void *host_page(const struct host *host, const struct run *run, uint32_t position,
                uint32_t kv_head);
float *host_query(const struct host *host, uint32_t row, uint32_t head);
float *host_head_result(const struct host *host, uint32_t row, uint32_t head);

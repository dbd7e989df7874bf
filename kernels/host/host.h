// What the two executors that run on the CPU share: their memory, the walk over the ops, and the
// book-keeping of pages and recurrent state. They differ in their arithmetic, `host_kernels`.
#pragma once

#include "kernels/executor.h"
#include "runtime/base/pool.h"

struct host;

// results[row] = the projection of plain[row] or, for its rotated parts, of rotated[row].
struct product {
    const struct projection *projection;
    uint32_t number; // 2 * the op's index, and 1 more for its `out`
    uint32_t rows;
    const float *plain, *rotated;
    float *results;
};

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
    uint32_t inputs_max; // of any projection

    // The step and op under way.
    const struct step *step;
    const struct op *op;
    struct host_row *rows;
    uint32_t first_rows[SLOTS_MAX]; // of each run
    uint32_t output_count;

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

// result = rms(values, weights); they may be the same.
void host_normalize(const struct host *host, float *result, const float *values,
                    const float *weights, uint32_t count);

void host_walk(struct host *host);

// The mixers turn host->projected into host->input.
void host_lay_out_attention(struct host *host, const struct op *op, uint32_t op_count);
void host_mix_attention(struct host *host);
void host_lay_out_delta_net(struct host *host, const struct op *op, uint32_t op_count);
void host_mix_delta_net(struct host *host);

// For the attention op under way.
void *host_page(const struct host *host, const struct run *run, uint32_t position,
                uint32_t kv_head);
float *host_query(const struct host *host, uint32_t row, uint32_t head);
float *host_head_result(const struct host *host, uint32_t row, uint32_t head);

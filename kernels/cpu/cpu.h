// The CPU executor's parts.
//
// Weights are cut into tiles of rows, and a step's rows, here called columns, into passes. A vector
// lane never mixes columns, and each sum has one order whatever the pass or the thread, so a
// column's results do not depend on its company.
#pragma once

#include "kernels/host/host.h"

enum {
    LINE = 64,
    AHEAD_BYTES = 2048, // of weights, that are prefetched
    TILE_ROWS_MAX = 32,
    PASS_COLUMNS_MAX = 8,
    TRIT_CHUNK = 16,    // inputs whose codes fill a lane
    DENSE_ROWS = 4,     // that one call of the dense loop multiplies
    DENSE_STEP = 32,    // inputs that one turn of it takes
    DENSE_CHUNK = 1024, // inputs decoded at a time: whole blocks of any format
};

// A ternary tile is all its codes, [chunk][row][4 bytes], then its f16 scales, [scale][row].
//
// A span is a run of inputs that shares both its scales, so its sum is an exact integer. A pass of
// activations is, for each span, a span_head for each column and then [chunk][column][16 levels].
// Level 4p + j of a chunk is its input 4j + p, as bits 2p of a lane's bytes are.
struct span_head {
    float scale;
    int32_t offset; // minus the sum of the levels, as a code is its weight plus 1
};

struct trit_pass {
    const uint8_t *codes;
    const uint16_t *scales;
    const uint8_t *activations;
    uint32_t spans, span_chunks;
    uint32_t scale_shift; // span s has the tile's scale s >> scale_shift
};

// sums[column][row] += weights[row] . inputs[column], for DENSE_ROWS rows that lie end to end.
struct dense_pass {
    enum format_id format; // F32, or F16, BF16 or Q8_0 in whole steps
    const uint8_t *weights;
    const float *inputs;
    uint32_t count, row_bytes, input_stride;
    float *sums; // each column is TILE_ROWS_MAX long
};

// The same for weights that have been unpacked into levels. Each row and each column is `runs`
// long. An input's offsets are the sums of its groups, and it has been through `interleave`.
struct level_pass {
    const struct level_run *weights, *inputs;
    uint32_t runs, input_stride;
    float *sums;
};

// sums[column][0 .. tile_rows) += the sum over i of factors[column][i] * halves[i * stride + ..].
// Each column of `sums` and `factors` is HEAD_SIZE_MAX long.
struct half_pass {
    float *sums;
    const float *factors;
    const uint16_t *halves;
    uint32_t count, stride;
};

// The inner loops, for one width of vector.
struct cpu_loops {
    const char *name;
    uint32_t tile_rows;                   // two vectors
    uint32_t pass_columns, dense_columns; // as many as the registers hold
    void (*trits)(float (*sums)[TILE_ROWS_MAX], const struct trit_pass *pass, uint32_t columns);
    void (*dense)(const struct dense_pass *pass, uint32_t columns);
    void (*interleave)(struct level_run *run);
    void (*levels)(const struct level_pass *pass, uint32_t columns);
    void (*halves)(const struct half_pass *pass, uint32_t columns);
    void (*delta_rule)(float *result, float *state, const struct delta_inputs *inputs,
                       uint32_t size);
};

extern const struct cpu_loops cpu_avx2_loops, cpu_avx512_loops;

// One matrix in tiles. A dense tile keeps the file's blocks, as [chunk][row][blocks].
struct tiled_matrix {
    uint8_t *tiles;
    size_t tile_bytes;
    uint32_t tile_count;      // of one expert; those of the others follow
    uint32_t trits_per_scale; // 128 also for a Q2_0 matrix whose scales come in equal pairs
};

struct cpu {
    struct tiled_matrix (*matrices)[PROJECTION_PARTS_MAX]; // by product number
    uint8_t *weights;
    uint8_t *activations;
    float *panels; // each worker's room for a dense tile
};

static inline const struct cpu_loops *cpu_loops(const struct host *host)
{
    return host->variant;
}

void cpu_lay_out_weights(struct host *host, struct cpu *cpu);
void cpu_load_weights(struct host *host);

// Of the codes in a ternary tile.
static inline size_t cpu_code_bytes(const struct matrix *matrix, uint32_t tile_rows)
{
    return (size_t)ROUND_UP(matrix->inputs, TRIT_BLOCK) / 4 * tile_rows;
}

void cpu_lay_out_products(struct host *host, struct cpu *cpu);
void cpu_multiply(struct host *host, const struct product *product);

void cpu_store(const struct host *host, void *page, uint32_t place, const float *key,
               const float *value);
void cpu_attend(struct host *host);

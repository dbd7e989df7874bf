// What the host and the shaders agree on. This file is both C and GLSL.
//
// Each shader has push constants, `struct NAME_arguments`, in which a uint64_t is a device address,
// and specialisation constants, NAME_CONSTANTS, as X(id, name, default). Ids 0 and 1 are the sizes
// of the workgroup and the subgroup. Strides count floats.
#ifndef SHADERS_INTERFACE_H
#define SHADERS_INTERFACE_H

#include "runtime/base/limits.h"

// clang-format off

// ---- Ternary weights ----
//
// A tile holds 128 weights of each of 32 rows, and the tiles of those rows lie end to end. It is a
// series of planes, each with one item for each row, so that neighbouring lanes read neighbouring
// bytes. A quad is four consecutive weights; it unpacks to the four bytes of a word.
#define TILE_ROWS 32
#define TILE_INPUTS 128

// Two planes of four words. Word i holds quads 4i + k, weight j of each in byte j:
#define PACKING_CODES 0 // as weight + 1, in bits 2k and 2k + 1
#define PACKING_SIGNS 1 // as bit k for +1 and bit k + 4 for -1
// Planes of four words, two words and two bytes. A byte is a base-3 fraction of five digits, each
// weight + 1. Digit d of byte j of word i is weight j of quad 5i + d. Digit d of the last two bytes
// gives weights d % 2 and d % 2 + 2 of quad 30 + d / 2.
#define PACKING_TRITS 2
// Then one plane of f16 scales, or two where each half of the 128 has its own.
#define TILE_CODE_BYTES(packing) ((packing) == PACKING_TRITS ? 832U : 1024U)
#define TILE_BYTES(packing, scales) (TILE_CODE_BYTES(packing) + 64U * (scales))

// ---- Activations ----
//
// A feed is the input of a product. PRODUCT_FLOAT takes plain rows. The others take a record for
// each 128 inputs and column, as [block][column]: the quantised values, and then for each group of
// them an f32 scale and the number from which the group's sum starts.
#define PRODUCT_FLOAT 0
#define PRODUCT_DOT 1  // signed bytes
#define PRODUCT_HALF 2 // f16, in the order and at the sizes that ternary.comp explains
#define PRODUCT_SAD 3  // bytes, offset by SAD_BIAS
#define SAD_LEVELS 105
#define SAD_BIAS 119
#define RECORD_VALUE_BYTES(product) ((product) == PRODUCT_HALF ? 256U : 128U)
#define RECORD_BYTES(product, group) (RECORD_VALUE_BYTES(product) + ((group) == 32 ? 32U : 16U))

// ---- A step ----

struct step_counts {
    uint32_t rows, runs, outputs, split_rows;
};

struct step_row {
    uint32_t token, position;
    uint32_t pages;         // where the sequence's pages start in the step's page list
    uint32_t index_in_run, rows_after;
    uint32_t split;         // attention spreads this row's keys over several workgroups
    uint32_t first_partial; // where attention leaves its results for this row
    uint32_t partials;      // and how many
};

struct step_run {
    uint32_t slot, first_row, rows;
    uint32_t replayed; // rows that the slot's last run left pending and this one accepts
    uint32_t pending;
    uint32_t fresh;    // the sequence starts here
    uint32_t tail;     // which of the slot's two tails is current; the other one gets written
    uint32_t unused;
};

// ---- embed.comp ----

#define EMBED_CONSTANTS(X) X(2, FORMAT, 0) X(3, PACKING, 0) X(4, SCALES, 1) X(5, HADAMARD, 0)

struct embed_arguments {
    uint64_t counts, rows, table, signs, residual;
    uint32_t width, row_bytes;
};

// ---- prepare.comp ----

#define SOURCE_NORM 0            // rms(residual, norm)
#define SOURCE_OUTPUT_NORM 1     // the same, of the step's output rows
#define SOURCE_SWIGLU 2          // silu(gate) * up
#define SOURCE_ATTENTION 3       // attention's partial results, merged
#define SOURCE_GATED_ATTENTION 4 // the same, times the gate's logistic
#define SOURCE_DELTA_NET 5       // rms(head, norm) * silu(z), heads in `out`'s order

#define PREPARE_CONSTANTS(X) \
    X(2, SOURCE, 0) X(3, INPUTS, 128) X(4, HEAD, 32) X(5, HADAMARD, 0) X(6, PRODUCT, 0) \
    X(7, GROUP, 32)

struct prepare_arguments {
    uint64_t live; // the count of columns in use
    uint64_t rows, output_rows, values, gates;
    uint64_t weights; // the norm's, or the partial results' softmax statistics
    uint64_t signs, feed;
    uint32_t value_stride, gate_stride, columns, key_heads;
    float epsilon;
};

// ---- ternary.comp, ternary_cores.comp, dense.comp ----

// A workgroup computes ROWS x COLUMNS results, of which a lane (with matrix cores, a subgroup) owns
// OWN_ROWS x OWN_COLUMNS.
#define TILING_CONSTANTS(X) \
    X(2, ROWS, 32) X(3, COLUMNS, 16) X(4, OWN_ROWS, 16) X(5, OWN_COLUMNS, 16)
#define TRIT_CONSTANTS(X) \
    TILING_CONSTANTS(X) X(6, PACKING, 0) X(7, SCALES, 1) X(8, GROUP, 32) X(9, SLICES, 1) \
    X(10, SPLITS, 1)
#define TERNARY_CONSTANTS(X) \
    TRIT_CONSTANTS(X) X(11, PRODUCT, 1) X(12, DEPTH, 1) X(13, EXCHANGED, 1)
#define TERNARY_CORES_CONSTANTS(X) TRIT_CONSTANTS(X) X(11, SIDE, 16) X(12, CORE_DEPTH, 16)
#define DENSE_CONSTANTS(X) TILING_CONSTANTS(X) X(6, FORMAT, 0)

struct product_arguments {
    uint64_t live, weights, feed, results;
    uint32_t inputs, outputs;
    uint32_t columns; // in the feed and the results; the last workgroup may read past them
    uint32_t result_stride, row_bytes, accumulate;
};

// ---- store.comp, attend.comp ----
//
// A page holds, for each KV head, f16 keys as [dimension / 8][position][8] and then f16 values as
// [position / 4][dimension / 2][4][2].

#define STORE_CONSTANTS(X) X(2, HEAD, 32) X(3, HALF, 0) X(4, NORMED, 0)

struct store_arguments {
    uint64_t counts, rows, pages, projected, query_norm, key_norm;
    uint64_t turns; // for each pair, its angle for one position, in units of 2^-32 turn
    uint64_t queries, cache;
    uint32_t stride, heads, kv_heads, gated, pairs, adjacent;
    float magnitude, epsilon;
};

#define ATTEND_CONSTANTS(X) \
    X(2, HEAD, 32) X(3, HALF, 0) X(4, HEADS, 1) X(5, ROWS, 1) X(6, SPLIT, 0)

struct attend_arguments {
    uint64_t counts, rows, pages, split_rows, queries, cache, partials, statistics;
    uint32_t heads, kv_heads, spread;
};

// ---- delta_net.comp ----

#define DELTA_LANES 8  // that share a row of the state
#define DELTA_HISTORY 3 // rows that the convolution looks back
#define DELTA_NET_CONSTANTS(X) X(2, HEAD, 32) X(3, VALUES, 32) X(4, OWN_VALUES, 1) X(5, TOKENS, 1)

struct delta_net_arguments {
    uint64_t counts, runs, projected, convolution, decay_rate, decay_bias, states, tails, mixed;
    uint32_t stride, key_heads, value_heads, tail_rows, tail_stride;
    float epsilon;
};

// ---- adjust.comp, survey.comp, choose.comp ----

#define SURVEY_CHUNK 256 // logits
#define NO_TOKEN 0xffffffffU

struct draw_record {
    float temperature, top_p, min_p;
    uint32_t top_k, key, adjustment_count, first_adjustment, unused;
};

#define SAMPLE_CONSTANTS(X) X(2, VOCABULARY, 256)

struct sample_arguments {
    uint64_t counts, host_draws, adjustments, draws, logits, peaks, tokens;
    uint32_t stride;
};

// clang-format on
#endif

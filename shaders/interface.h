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

// ---- Block formats ----
//
// A tile holds a unit, 64 to 256 weights in whole blocks, of each of 32 rows. The unit's bytes are
// the file's own, cut into planes of 16 and then of 8, 4 and 2 for what is left. A codebook is f16,
// each four in the order 0, 2, 1, 3. One of single values is squared, to give pairs.
#define CODEBOOK_DIVISOR 512 // its values are stored this much smaller, so that their sums fit f16
#define UNIT_BYTES_MAX 256
#define UNIT_CONSTANTS(X) \
    X(2, FORMAT, 0) X(3, UNIT_INPUTS, 128) X(4, UNIT_BYTES, 256) X(5, CODEBOOK_WIDTH, 0) \
    X(6, CODEBOOK_ENTRIES, 1)

// ---- Activations ----
//
// A feed is the input of a product. PRODUCT_FLOAT takes plain rows. The others take a record for
// each 128 inputs and column, as [block][column]: the quantised values, and then for each group of
// them an f32 scale and the number from which the group's sum starts.
#define PRODUCT_FLOAT 0
#define PRODUCT_DOT 1  // signed bytes
#define PRODUCT_HALF 2 // f16, in the order and at the sizes that ternary.comp explains
#define PRODUCT_SAD 3  // bytes, offset by SAD_BIAS
#define PRODUCT_F16 4  // not quantised, and with no scales; each four in the order 0, 2, 1, 3
#define SAD_LEVELS 105
#define SAD_BIAS 119
#define RECORD_VALUE_BYTES(product) ((product) == PRODUCT_HALF ? 256U : 128U)
#define RECORD_BYTES(product, group) \
    ((product) == PRODUCT_F16 ? 256U : RECORD_VALUE_BYTES(product) + ((group) == 32 ? 32U : 16U))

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

#define EMBED_CONSTANTS(X) UNIT_CONSTANTS(X) X(7, PACKING, 0) X(8, SCALES, 1) X(9, HADAMARD, 0)

struct embed_arguments {
    uint64_t counts, rows, table, codebook, signs, residual;
    uint32_t width, first_token, tokens;
};

// ---- prepare.comp ----

#define SOURCE_NORM 0            // rms(residual, norm)
#define SOURCE_OUTPUT_NORM 1     // the same, of the step's output rows
#define SOURCE_ACTIVATION 2      // of gate and up
#define SOURCE_ATTENTION 3       // attention's partial results, merged
#define SOURCE_GATED_ATTENTION 4 // the same, times the gate's logistic
#define SOURCE_DELTA_NET 5       // rms(head, norm) * silu(z), heads in `out`'s order

#define PREPARE_CONSTANTS(X) \
    X(2, SOURCE, 0) X(3, INPUTS, 128) X(4, HEAD, 32) X(5, HADAMARD, 0) X(6, PRODUCT, 0) \
    X(7, GROUP, 32) X(8, ACTIVATION, 0) X(9, SINKS, 0) X(10, CHOICES, 0)

struct prepare_arguments {
    uint64_t live; // the count of columns in use
    uint64_t rows, output_rows, values, gates;
    uint64_t weights; // the norm's, or the partial results' softmax statistics
    uint64_t sinks, choices, expert_results, next_residual, signs, feed;
    uint32_t value_stride, gate_stride, columns, key_heads;
    float epsilon, limit;
};

// ---- route.comp ----
//
// Each choice of an expert by a row is a column of the experts' products. The route lists, for each
// row, its choices as (column, f32 weight), the shared expert's last; and for each column, its row.

#define EXPERT_ITEM_ROWS 64
#define EXPERT_LISTS 7 // at most: one for each power of two up to that

// Neighbouring columns that chose one expert.
struct expert_item {
    uint32_t expert, first, count, unused;
};

#define ROUTE_CONSTANTS(X) \
    X(2, EXPERTS, 1) X(3, USED, 1) X(4, SHARED, 0) X(5, NORMALISED, 0) X(6, ONE_ROW, 0)

struct route_arguments {
    uint64_t counts, logits, choices, sources, items;
    uint64_t tallies; // of each list's items, then of the columns
    uint32_t stride, item_room, shared_column;
    uint32_t limits[EXPERT_LISTS]; // the most rows of an item in each list
};

// ---- The products: ternary, blocks, their forms for matrix cores, and dense ----

#define ROUTED_FROM_ROWS 1    // the feed has a column for each row
#define ROUTED_FROM_CHOICES 2 // the feed has one for each choice

// A workgroup computes ROWS x COLUMNS results, of which a lane (with matrix cores, a subgroup) owns
// OWN_ROWS x OWN_COLUMNS. These follow five constants that describe the weights.
#define PRODUCT_CONSTANTS(X) \
    X(7, ROWS, 32) X(8, COLUMNS, 16) X(9, OWN_ROWS, 16) X(10, OWN_COLUMNS, 16) X(11, SLICES, 1) \
    X(12, SPLITS, 1) X(13, ROUTED, 0) X(14, BIASED, 0) X(15, ACTIVATION, 0)
#define VECTOR_CONSTANTS(X) PRODUCT_CONSTANTS(X) X(16, DEPTH, 1) X(17, EXCHANGED, 1)
#define CORES_CONSTANTS(X) PRODUCT_CONSTANTS(X) X(16, SIDE, 16) X(17, CORE_DEPTH, 16)
#define TRIT_CONSTANTS(X) \
    X(2, PACKING, 0) X(3, SCALES, 1) X(4, GROUP, 32) X(5, PRODUCT, 1) X(6, SPARE, 0)

#define TERNARY_CONSTANTS(X) TRIT_CONSTANTS(X) VECTOR_CONSTANTS(X)
#define TERNARY_CORES_CONSTANTS(X) TRIT_CONSTANTS(X) CORES_CONSTANTS(X)
#define BLOCKS_CONSTANTS(X) UNIT_CONSTANTS(X) VECTOR_CONSTANTS(X) X(18, PARTS, 1)
#define BLOCKS_CORES_CONSTANTS(X) UNIT_CONSTANTS(X) CORES_CONSTANTS(X)
#define DENSE_CONSTANTS(X) \
    X(2, FORMAT, 0) X(3, INPUTS, 8) X(4, ROWS, 1) X(5, COLUMNS, 1) X(6, BIASED, 0) X(7, ROUTED, 0) \
    X(8, ACTIVATION, 0) X(9, NORMED, 0)

struct product_arguments {
    uint64_t live; // the count of columns in use, or of items where ROUTED
    uint64_t weights, codebook, biases, feed, norm, results, items, sources;
    uint32_t inputs, outputs;
    uint32_t feed_columns; // the last workgroup may read past them
    uint32_t columns, result_stride, accumulate;
    uint32_t passes, item_room, first_expert, experts;
    float limit, epsilon;
};

// ---- store.comp, attend.comp ----
//
// A page holds, for each KV head, f16 keys as [dimension / 8][position][8] and then f16 values as
// [position / 4][dimension / 2][4][2].

#define NORM_NONE 0
#define NORM_HEADS 1
#define NORM_WHOLE 2
#define STORE_CONSTANTS(X) X(2, HEAD, 32) X(3, HALF, 0) X(4, NORMED, 0)

struct store_arguments {
    uint64_t counts, rows, pages, projected, query_norm, key_norm;
    uint64_t turns; // for each pair, its angle for one position, in units of 2^-32 turn
    uint64_t queries, cache;
    uint32_t stride, heads, kv_heads, gated, pairs, adjacent;
    float magnitude, epsilon;
};

#define SPLIT_LISTED 1
#define SPLIT_ALL 2
#define ATTEND_CONSTANTS(X) \
    X(2, HEAD, 32) X(3, HALF, 0) X(4, HEADS, 1) X(5, ROWS, 1) X(6, SPLIT, 0)

struct attend_arguments {
    uint64_t counts, rows, pages, split_rows, queries, cache, partials, statistics;
    uint32_t heads, kv_heads, spread, window;
};

// ---- delta_net.comp ----

#define DELTA_LANES 8  // that share a row of the state
#define DELTA_HISTORY 3 // rows that the convolution looks back
#define DELTA_NET_CONSTANTS(X) X(2, HEAD, 32) X(3, VALUES, 32) X(4, OWN_VALUES, 1) X(5, TOKENS, 1)

struct delta_net_arguments {
    uint64_t counts, runs, projected, convolution, decay_rate, decay_bias, states, tails, mixed;
    uint32_t stride, key_heads, value_heads, tail_rows, tail_stride;
    uint32_t neighbours; // value heads in a row that read the same key head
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

// ---- stress.comp ----

#define STRESS_FILL 0
#define STRESS_VERIFY 1  // writes 1 + the number of some wrong quad to the first result
#define STRESS_COMPUTE 2 // writes a result for each workgroup
#define STRESS_THREADS 128
#define STRESS_QUADS 1024
#define STRESS_SEEDS 16
#define STRESS_ROUNDS 64
#define STRESS_CONSTANTS(X) X(2, TASK, 0)

struct stress_arguments {
    uint64_t memory, results;
    uint32_t quads, first_quad, flip;
};

// clang-format on
#endif

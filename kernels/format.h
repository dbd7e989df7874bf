// The ways in which a file stores weights. Adding one takes a table row and a block decoder in C
// (format_blocks.c) and in GLSL (shaders/formats.glsl).
#pragma once

#include "runtime/base/common.h"

// GGUF's own numbers.
enum format_id {
    FORMAT_F32 = 0,
    FORMAT_F16 = 1,
    FORMAT_Q4_0 = 2,
    FORMAT_Q4_1 = 3,
    FORMAT_Q5_0 = 6,
    FORMAT_Q5_1 = 7,
    FORMAT_Q8_0 = 8,
    FORMAT_Q2_K = 10,
    FORMAT_Q3_K = 11,
    FORMAT_Q4_K = 12,
    FORMAT_Q5_K = 13,
    FORMAT_Q6_K = 14,
    FORMAT_IQ2_XXS = 16,
    FORMAT_IQ2_XS = 17,
    FORMAT_IQ3_XXS = 18,
    FORMAT_IQ4_NL = 20,
    FORMAT_IQ3_S = 21,
    FORMAT_IQ2_S = 22,
    FORMAT_IQ4_XS = 23,
    FORMAT_BF16 = 30,
    FORMAT_TQ1_0 = 34,
    FORMAT_TQ2_0 = 35,
    FORMAT_MXFP4 = 39,
    FORMAT_Q1_0 = 41,
    FORMAT_Q2_0 = 42,
    FORMAT_PQ2_0 = 142,
    FORMAT_PTQ1_0 = 143,
};

enum { TRIT_BLOCK = 128 };

// 128 weights of any ternary or binary format. Weight e is (code - 1) * scales[e / 64], and its
// code is bits 2 * (e % 4) and up of codes[e / 4].
struct trit_block {
    uint8_t codes[TRIT_BLOCK / 4];
    uint16_t scales[2]; // f16
};

enum { LEVEL_RUN = 256, LEVEL_GROUP = 16 };

// 256 weights of any format of small integers. Weight e is
// levels[e] * scales[e / LEVEL_GROUP] + offsets[e / LEVEL_GROUP].
struct level_run {
    _Alignas(64) int8_t levels[LEVEL_RUN];
    float scales[LEVEL_RUN / LEVEL_GROUP], offsets[LEVEL_RUN / LEVEL_GROUP];
};

// The values that a format's indices stand for: `width` for each entry. The IQ2 and IQ3 ones are
// magnitudes, and MXFP4's are doubled.
struct codebook {
    uint32_t entries, width;
    const int8_t *values;
};

struct format {
    enum format_id id;
    const char *name;
    uint32_t block_values, block_bytes;
    // Ternary and binary formats: 128, or 64 where the two scales of a trit_block may differ.
    // Others: 0.
    uint32_t trits_per_scale;
    // Exactly one of these is set. `read_trits` fills weights 128 * index and up of a row that
    // has `inputs` in all, with zero weights past its end.
    void (*decode)(float *values, const uint8_t *blocks, size_t count);
    void (*read_trits)(struct trit_block *block, const uint8_t *row, uint32_t inputs,
                       uint32_t index);
    const struct codebook *codebook; // NULL if it has none
    // May be set beside `decode`. It leaves the rest of the last run as it was.
    void (*read_levels)(struct level_run *runs, const uint8_t *blocks, size_t count);
};

// y[n] = sum over k of W[n][k] * x[k], as the file stores it: row after row.
struct matrix {
    const char *name;
    const struct format *format;
    uint32_t inputs, outputs;
    const uint8_t *data;
    bool mapped; // `data` lies in a mapped file
};

// NULL for a type that we cannot read.
const struct format *format_find(uint32_t id);
// Counts through all that we can; NULL past the last.
const struct format *format_at(size_t index);

static inline size_t matrix_row_bytes(const struct matrix *matrix)
{
    return (size_t)(matrix->inputs / matrix->format->block_values) * matrix->format->block_bytes;
}

static inline size_t matrix_bytes(const struct matrix *matrix)
{
    return matrix_row_bytes(matrix) * matrix->outputs;
}

// For the matrix of a first expert: the same matrix of another.
static inline struct matrix matrix_of_expert(struct matrix matrix, uint32_t expert)
{
    matrix.data += expert * matrix_bytes(&matrix);
    return matrix;
}

// Writes the row's `inputs` weights.
void matrix_decode_row(float *values, const struct matrix *matrix, uint32_t row);

// Tells the kernel that these rows have been copied, so that loading holds only a window of the
// file in memory. They stay readable.
void matrix_release_rows(const struct matrix *matrix, uint32_t first, uint32_t count);

// The ternary formats, those that widen to f32 in an instruction or two, and the list of all.
#include "kernels/format_blocks.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { Q8_VALUES = 32, Q8_BYTES = 34, ZERO_CODES = 0x55 };

// The CPU decodes as it multiplies, so these must be quick. `count` is in values, a multiple of 8.

static void decode_f32(float *values, const uint8_t *blocks, size_t count)
{
    memcpy(values, blocks, count * sizeof *values);
}

static void decode_f16(float *values, const uint8_t *blocks, size_t count)
{
    for (size_t i = 0; i < count; i += 8)
        _mm256_storeu_ps(values + i, _mm256_cvtph_ps(load_16_bytes(blocks + 2 * i)));
}

static void decode_bf16(float *values, const uint8_t *blocks, size_t count)
{
    for (size_t i = 0; i < count; i += 8) {
        __m256i wide = _mm256_cvtepu16_epi32(load_16_bytes(blocks + 2 * i));
        _mm256_storeu_ps(values + i, _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16)));
    }
}

static void decode_q8_0(float *values, const uint8_t *blocks, size_t count)
{
    for (; count; count -= Q8_VALUES, blocks += Q8_BYTES, values += Q8_VALUES) {
        __m256 scale = _mm256_cvtph_ps(_mm_set1_epi16((short)load_u16(blocks)));
#pragma GCC unroll 4
        for (size_t i = 0; i < Q8_VALUES; i += 8) {
            __m256i levels = _mm256_cvtepi8_epi32(load_8_bytes(blocks + 2 + i));
            _mm256_storeu_ps(values + i, _mm256_cvtepi32_ps(levels) * scale);
        }
    }
}

static void set_scales(struct trit_block *block, const uint8_t *scale)
{
    block->scales[0] = block->scales[1] = load_u16(scale);
}

// Packs 128 codes, which come one to a byte in four vectors.
static inline void pack_codes(struct trit_block *block, const __m256i codes[4])
{
    __m256i fours[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        __m256i pairs = _mm256_maddubs_epi16(codes[i], _mm256_set1_epi16(0x0401));
        fours[i] = _mm256_madd_epi16(pairs, _mm256_set1_epi32(0x00100001));
    }
    __m256i bytes = _mm256_packus_epi16(_mm256_packus_epi32(fours[0], fours[1]),
                                        _mm256_packus_epi32(fours[2], fours[3]));
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((void *)block->codes, bytes);
}

// A byte is a base-3 fraction. Each 16-bit lane holds one, and a power of 3 that picks its digit.
static __m256i ternary_digits(__m128i bytes, __m256i powers)
{
    __m256i fractions = _mm256_slli_epi16(_mm256_cvtepu8_epi16(bytes), 8);
    return _mm256_mulhi_epu16(_mm256_mullo_epi16(fractions, powers), _mm256_set1_epi16(3));
}

static __m256i same_digits(const uint8_t *bytes, short power)
{
    return ternary_digits(load_16_bytes(bytes), _mm256_set1_epi16(power));
}

static inline void pack_digits(struct trit_block *block, const __m256i digits[8])
{
    __m256i codes[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        codes[i] = _mm256_permute4x64_epi64(_mm256_packus_epi16(digits[2 * i], digits[2 * i + 1]),
                                            _MM_SHUFFLE(3, 1, 2, 0));
    pack_codes(block, codes);
}

// Each byte of `first` gives one digit to each of five runs of 16 weights.
static void five_digits(__m256i digits[5], const uint8_t *first)
{
    short power = 1;
#pragma GCC unroll 5
    for (int i = 0; i < 5; i++, power *= 3)
        digits[i] = same_digits(first, power);
}

static void read_ptq1_0(struct trit_block *block, const uint8_t *row, uint32_t inputs,
                        uint32_t index)
{
    (void)inputs;
    const uint8_t *bytes = row + (size_t)index * 28;
    __m128i eight = load_8_bytes(bytes + 16), twice = _mm_unpacklo_epi64(eight, eight);
    __m128i tail = _mm_unpacklo_epi64(eight, _mm_set1_epi16((short)load_u16(bytes + 24)));
    __m256i digits[8];
    five_digits(digits, bytes);
    digits[5] = ternary_digits(twice, _mm256_setr_m128i(_mm_set1_epi16(1), _mm_set1_epi16(3)));
    digits[6] = ternary_digits(twice, _mm256_setr_m128i(_mm_set1_epi16(9), _mm_set1_epi16(27)));
    digits[7] = ternary_digits(
        tail, _mm256_setr_m128i(_mm_set1_epi16(81), _mm_setr_epi16(1, 1, 3, 3, 9, 9, 27, 27)));
    pack_digits(block, digits);
    set_scales(block, bytes + 26);
}

static void read_tq1_0(struct trit_block *block, const uint8_t *row, uint32_t inputs,
                       uint32_t index)
{
    (void)inputs;
    const uint8_t *bytes = row + (size_t)(index / 2) * 54;
    __m256i digits[8];
    if (index % 2 == 0) {
        short power = 1;
        for (size_t i = 0; i < 8; i += 2, power *= 3) {
            digits[i] = same_digits(bytes, power);
            digits[i + 1] = same_digits(bytes + 16, power);
        }
    } else {
        digits[0] = same_digits(bytes, 81);
        digits[1] = same_digits(bytes + 16, 81);
        five_digits(digits + 2, bytes + 32);
        digits[7] =
            ternary_digits(_mm_broadcastd_epi32(_mm_loadu_si32(bytes + 48)),
                           _mm256_setr_epi16(1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27));
    }
    pack_digits(block, digits);
    set_scales(block, bytes + 52);
}

static void read_tq2_0(struct trit_block *block, const uint8_t *row, uint32_t inputs,
                       uint32_t index)
{
    (void)inputs;
    const uint8_t *bytes = row + (size_t)(index / 2) * 66;
    __m256i planes = _mm256_loadu_si256((const void *)(bytes + (index % 2 ? 32 : 0))), codes[4];
    for (int i = 0; i < 4; i++)
        codes[i] = _mm256_srli_epi16(planes, 2 * i) & _mm256_set1_epi8(3);
    pack_codes(block, codes);
    set_scales(block, bytes + 64);
}

static void read_q1_0(struct trit_block *block, const uint8_t *row, uint32_t inputs, uint32_t index)
{
    (void)inputs;
    const uint8_t *bytes = row + (size_t)index * 18;
    // Bit i moves to bit 2i + 1, which makes the codes 0 and 2.
    __m256i bits = _mm256_cvtepu8_epi16(load_16_bytes(bytes + 2));
    bits = (bits | _mm256_slli_epi16(bits, 4)) & _mm256_set1_epi8(0x0f);
    bits = (bits | _mm256_slli_epi16(bits, 2)) & _mm256_set1_epi8(0x33);
    bits = (bits | _mm256_slli_epi16(bits, 1)) & _mm256_set1_epi8(0x55);
    _mm256_storeu_si256((void *)block->codes, _mm256_slli_epi16(bits, 1));
    set_scales(block, bytes);
}

static void read_q2_0(struct trit_block *block, const uint8_t *row, uint32_t inputs, uint32_t index)
{
    const uint8_t *bytes = row + (size_t)index * 36;
    set_scales(block, bytes);
    memcpy(block->codes, bytes + 2, 16);
    if ((index + 1) * TRIT_BLOCK <= inputs) {
        block->scales[1] = load_u16(bytes + 18);
        memcpy(block->codes + 16, bytes + 20, 16);
    } else {
        memset(block->codes + 16, ZERO_CODES, 16);
    }
}

static void read_pq2_0(struct trit_block *block, const uint8_t *row, uint32_t inputs,
                       uint32_t index)
{
    (void)inputs;
    const uint8_t *bytes = row + (size_t)index * 34;
    set_scales(block, bytes);
    memcpy(block->codes, bytes + 2, sizeof block->codes);
}

static const struct format formats[] = {
    {FORMAT_F32, "F32", 1, 4, .decode = decode_f32},
    {FORMAT_F16, "F16", 1, 2, .decode = decode_f16},
    {FORMAT_BF16, "BF16", 1, 2, .decode = decode_bf16},
    {FORMAT_Q8_0, "Q8_0", Q8_VALUES, Q8_BYTES, .decode = decode_q8_0},
    {FORMAT_TQ1_0, "TQ1_0", 256, 54, 128, .read_trits = read_tq1_0},
    {FORMAT_TQ2_0, "TQ2_0", 256, 66, 128, .read_trits = read_tq2_0},
    {FORMAT_Q1_0, "Q1_0", 128, 18, 128, .read_trits = read_q1_0},
    {FORMAT_Q2_0, "Q2_0", 64, 18, 64, .read_trits = read_q2_0},
    {FORMAT_PQ2_0, "PQ2_0", 128, 34, 128, .read_trits = read_pq2_0},
    {FORMAT_PTQ1_0, "PTQ1_0", 128, 28, 128, .read_trits = read_ptq1_0},
};

const struct format *format_at(size_t index)
{
    if (index < COUNT_OF(formats))
        return &formats[index];
    index -= COUNT_OF(formats);
    return index < block_format_count ? &block_formats[index] : NULL;
}

const struct format *format_find(uint32_t id)
{
    const struct format *format = format_at(0);
    for (size_t i = 1; format && format->id != id; i++)
        format = format_at(i);
    return format;
}

// `count` is 64 or 128.
static void decode_trits(float *values, const struct trit_block *block, uint32_t count)
{
    const __m256i shifts = _mm256_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14);
    for (uint32_t i = 0; i < count; i += 8) {
        __m256i codes = _mm256_set1_epi32(load_u16(block->codes + i / 4));
        codes = _mm256_srlv_epi32(codes, shifts) & _mm256_set1_epi32(3);
        float scale = _cvtsh_ss(block->scales[i / 64]);
        _mm256_storeu_ps(values + i, (_mm256_cvtepi32_ps(codes) - 1.0F) * scale);
    }
}

void matrix_decode_row(float *values, const struct matrix *matrix, uint32_t row)
{
    const uint8_t *bytes = matrix->data + row * matrix_row_bytes(matrix);
    if (matrix->format->decode) {
        matrix->format->decode(values, bytes, matrix->inputs);
        return;
    }
    for (uint32_t at = 0; at < matrix->inputs; at += TRIT_BLOCK) {
        struct trit_block block;
        matrix->format->read_trits(&block, bytes, matrix->inputs, at / TRIT_BLOCK);
        decode_trits(values + at, &block, LESSER(matrix->inputs - at, TRIT_BLOCK));
    }
}

void matrix_release_rows(const struct matrix *matrix, uint32_t first, uint32_t count)
{
    // The same advice would wipe ordinary memory.
    if (!matrix->mapped)
        return;
    const uint8_t *start = matrix->data + first * matrix_row_bytes(matrix);
    size_t into_page = (uintptr_t)start % (size_t)getpagesize();
    madvise((void *)(start - into_page), into_page + count * matrix_row_bytes(matrix),
            MADV_DONTNEED);
}

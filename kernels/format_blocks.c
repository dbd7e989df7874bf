// The formats of small integers with scales. Each has one reader, which unpacks a block into a
// level_run; f32 values and the CPU's integer products both start from there.
#include "kernels/format_blocks.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

// 32 weights, in order.
typedef uint8_t bytes32 __attribute__((vector_size(32), aligned(1), may_alias));
// One number for each 16 weights of a run.
typedef uint8_t bytes16 __attribute__((vector_size(16), aligned(1), may_alias));

INLINE bytes32 load_32(const uint8_t *bytes)
{
    return *(const bytes32 *)bytes;
}

INLINE uint32_t load_u32(const uint8_t *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

INLINE float load_half(const uint8_t *bytes)
{
    return _cvtsh_ss(load_u16(bytes));
}

// `count` bits of each byte, from bit `first` up. There is no shift of bytes, but the mask hides
// what a wider one brings in.
INLINE bytes32 bits(bytes32 bytes, size_t first, int count)
{
    return (bytes32)_mm256_srli_epi16((__m256i)bytes, (int)first) & (uint8_t)((1 << count) - 1);
}

INLINE bytes32 raised(bytes32 small, int places)
{
    return (bytes32)_mm256_slli_epi16((__m256i)small, places);
}

// The low halves of 16 bytes, then their high halves.
INLINE bytes32 nibbles(const uint8_t *bytes)
{
    __m256i twice = _mm256_broadcastsi128_si256(load_16_bytes(bytes));
    return (bytes32)_mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4)) & 15;
}

// Byte e is all ones where bit e is set.
INLINE bytes32 spread_bits(uint32_t word)
{
    const int64_t each = 0x0101010101010101;
    bytes32 places = (bytes32)_mm256_set1_epi64x((int64_t)0x8040201008040201);
    __m256i eights = _mm256_shuffle_epi8(_mm256_set1_epi32((int)word),
                                         _mm256_setr_epi64x(0, each, 2 * each, 3 * each));
    return (bytes32)(((bytes32)eights & places) == places);
}

INLINE bytes32 look_up(const struct codebook *codebook, bytes32 indices)
{
    __m128i table = load_16_bytes((const uint8_t *)codebook->values);
    return (bytes32)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), (__m256i)indices);
}

// A run is eight parts of 32 weights.
INLINE void set_levels(struct level_run *run, size_t part, bytes32 levels)
{
    ((bytes32 *)run->levels)[part] = levels;
}

INLINE void set_part(struct level_run *run, size_t part, bytes32 levels, float scale, float offset)
{
    set_levels(run, part, levels);
    run->scales[2 * part] = run->scales[2 * part + 1] = scale;
    run->offsets[2 * part] = run->offsets[2 * part + 1] = offset;
}

// The bytes are signed.
INLINE void set_multiples(float *results, bytes16 factors, float unit)
{
    __m128i low = (__m128i)factors, high = _mm_unpackhi_epi64(low, low);
    _mm256_store_ps(results, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(low)) * unit);
    _mm256_store_ps(results + 8, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(high)) * unit);
}

INLINE void set_scales(struct level_run *run, bytes16 factors, float unit)
{
    set_multiples(run->scales, factors, unit);
    memset(run->offsets, 0, sizeof run->offsets);
}

INLINE bytes16 each_twice(uint64_t eight)
{
    __m128i bytes = _mm_cvtsi64_si128((int64_t)eight);
    return (bytes16)_mm_unpacklo_epi8(bytes, bytes);
}

// The halves of the first 8 bytes, in the order of their bits.
INLINE bytes16 nibbles_in_turn(__m128i bytes)
{
    return (bytes16)_mm_unpacklo_epi8(bytes, _mm_srli_epi16(bytes, 4)) & 15;
}

// Blocks of 32 weights fill one part.

INLINE void read_q4_0(struct level_run *run, size_t part, const uint8_t *block)
{
    set_part(run, part, nibbles(block + 2) - 8, load_half(block), 0);
}

INLINE void read_q4_1(struct level_run *run, size_t part, const uint8_t *block)
{
    set_part(run, part, nibbles(block + 4), load_half(block), load_half(block + 2));
}

INLINE bytes32 five_bits(const uint8_t *bytes)
{
    return (spread_bits(load_u32(bytes)) & 16) | nibbles(bytes + 4);
}

INLINE void read_q5_0(struct level_run *run, size_t part, const uint8_t *block)
{
    set_part(run, part, five_bits(block + 2) - 16, load_half(block), 0);
}

INLINE void read_q5_1(struct level_run *run, size_t part, const uint8_t *block)
{
    set_part(run, part, five_bits(block + 4), load_half(block), load_half(block + 2));
}

INLINE void read_iq4_nl(struct level_run *run, size_t part, const uint8_t *block)
{
    set_part(run, part, look_up(&iq4_nl_codebook, nibbles(block + 2)), load_half(block), 0);
}

INLINE void read_mxfp4(struct level_run *run, size_t part, const uint8_t *block)
{
    // 2 ^ (exponent - 128), as the codebook is doubled. The two smallest are subnormal.
    uint32_t exponent = block[0],
             word = exponent < 2 ? 1U << (21 + exponent) : (exponent - 1) << 23;
    float scale;
    memcpy(&scale, &word, sizeof scale);
    set_part(run, part, look_up(&mxfp4_codebook, nibbles(block + 1)), scale, 0);
}

// Blocks of 256 weights fill the run.

#define EACH_PART _Pragma("GCC unroll 8") for (size_t part = 0; part < 8; part++)

// Of 64 bytes, each half holds two bits of four parts.
INLINE bytes32 two_bits(const uint8_t *bytes, size_t part)
{
    return bits(load_32(bytes + part / 4 * 32), part % 4 * 2, 2);
}

INLINE void read_q2_k(struct level_run *run, const uint8_t *block)
{
    EACH_PART
        set_levels(run, part, two_bits(block + 16, part));
    bytes16 pairs = (bytes16)load_16_bytes(block);
    set_multiples(run->scales, pairs & 15, load_half(block + 80));
    set_multiples(run->offsets, pairs >> 4, -load_half(block + 82));
}

INLINE void read_q3_k(struct level_run *run, const uint8_t *block)
{
    EACH_PART
        set_levels(run, part,
                   (two_bits(block + 32, part) | raised(bits(load_32(block), part, 1), 2)) - 4);
    __m128i eight = load_8_bytes(block + 96);
    bytes16 low = (bytes16)_mm_unpacklo_epi64(eight, _mm_srli_epi16(eight, 4)) & 15;
    __m128i high =
        _mm_srlv_epi32(_mm_set1_epi32((int)load_u32(block + 104)), _mm_setr_epi32(0, 2, 4, 6));
    set_scales(run, (low | ((bytes16)_mm_slli_epi16(high, 4) & 48)) - 32, load_half(block + 108));
}

// Two units, then eight scales and eight minima of six bits.
INLINE void read_scales_and_minima(struct level_run *run, const uint8_t *block)
{
    const uint32_t six = 0x3f3f3f3f, four = 0x0f0f0f0f, two = 0x30303030;
    uint32_t scales = load_u32(block + 4), minima = load_u32(block + 8),
             rest = load_u32(block + 12);
    uint64_t later_scales = (rest & four) | (scales >> 2 & two);
    uint64_t later_minima = (rest >> 4 & four) | (minima >> 2 & two);
    set_multiples(run->scales, each_twice((scales & six) | later_scales << 32), load_half(block));
    set_multiples(run->offsets, each_twice((minima & six) | later_minima << 32),
                  -load_half(block + 2));
}

// Of 128 bytes, each quarter holds four bits of two parts.
INLINE bytes32 four_bits(const uint8_t *bytes, size_t part)
{
    return bits(load_32(bytes + part / 2 * 32), part % 2 * 4, 4);
}

INLINE void read_q4_k(struct level_run *run, const uint8_t *block)
{
    EACH_PART
        set_levels(run, part, four_bits(block + 16, part));
    read_scales_and_minima(run, block);
}

INLINE void read_q5_k(struct level_run *run, const uint8_t *block)
{
    EACH_PART
        set_levels(run, part,
                   four_bits(block + 48, part) | raised(bits(load_32(block + 16), part, 1), 4));
    read_scales_and_minima(run, block);
}

INLINE void read_q6_k(struct level_run *run, const uint8_t *block)
{
    EACH_PART {
        bytes32 low = bits(load_32(block + part / 4 * 64 + part % 2 * 32), part % 4 / 2 * 4, 4);
        set_levels(run, part, (low | raised(two_bits(block + 128, part), 4)) - 32);
    }
    set_scales(run, (bytes16)load_16_bytes(block + 192), load_half(block + 208));
}

INLINE void read_iq4_xs(struct level_run *run, const uint8_t *block)
{
    uint64_t scales = 0;
    EACH_PART {
        set_levels(run, part, look_up(&iq4_nl_codebook, nibbles(block + 8 + 16 * part)));
        uint64_t low = load_u32(block + 4) >> 4 * part & 15, high = load_u16(block + 2) >> 2 * part;
        scales |= (low | (high & 3) << 4) << 8 * part;
    }
    set_scales(run, each_twice(scales) - 32, load_half(block));
}

// The IQ2 and IQ3 formats take magnitudes from a codebook, and keep the signs apart. Their scales
// are odd multiples of a unit.

INLINE bytes32 magnitudes(const struct codebook *codebook, const uint32_t *indices, size_t width)
{
    if (width == 8) {
        const int64_t *entries = (const void *)codebook->values;
        return (bytes32)_mm256_setr_epi64x(entries[indices[0]], entries[indices[1]],
                                           entries[indices[2]], entries[indices[3]]);
    }
    int32_t words[8];
    EACH_PART
        words[part] = (int32_t)load_u32((const uint8_t *)codebook->values + width * indices[part]);
    return (bytes32)_mm256_setr_epi32(words[0], words[1], words[2], words[3], words[4], words[5],
                                      words[6], words[7]);
}

// Each index is a byte, below its own share of `high`.
INLINE bytes32 indexed(const struct codebook *codebook, size_t width, const uint8_t *low,
                       uint32_t high)
{
    uint32_t indices[8];
    size_t count = 32 / width, high_bits = width / 4;
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++)
        indices[i] = low[i] | (high >> i * high_bits & ((1U << high_bits) - 1)) << 8;
    return magnitudes(codebook, indices, width);
}

INLINE bytes32 with_signs(bytes32 levels, uint32_t minuses)
{
    return (bytes32)_mm256_sign_epi8((__m256i)levels, (__m256i)(spread_bits(minuses) | 1));
}

// Each byte has seven signs. The eighth makes the number of minuses even.
INLINE uint32_t with_parity(uint32_t sevens)
{
    uint32_t parity = sevens ^ sevens << 4;
    parity ^= parity << 2;
    return sevens | ((parity ^ parity << 1) & 0x80808080);
}

// A word of IQ2_XXS or IQ3_XXS is four times seven signs, then the part's scale.
INLINE uint64_t set_signed_part(struct level_run *run, size_t part, bytes32 levels, uint32_t word)
{
    uint32_t sevens = (word & 0x3fff) | (word << 2 & 0x3fff0000);
    sevens = (sevens & 0x007f007f) | (sevens << 1 & 0x7f007f00);
    set_levels(run, part, with_signs(levels, with_parity(sevens)));
    return (uint64_t)(word >> 28) << 8 * part;
}

INLINE void set_odd_scales(struct level_run *run, bytes16 steps, float unit)
{
    set_scales(run, steps + steps + 1, unit);
}

INLINE void read_iq2_xxs(struct level_run *run, const uint8_t *block)
{
    uint64_t steps = 0;
    EACH_PART {
        const uint8_t *own = block + 2 + 8 * part;
        steps |=
            set_signed_part(run, part, indexed(&iq2_xxs_codebook, 8, own, 0), load_u32(own + 4));
    }
    set_odd_scales(run, each_twice(steps), load_half(block) / 8);
}

INLINE void read_iq2_xs(struct level_run *run, const uint8_t *block)
{
    EACH_PART {
        uint32_t indices[4], sevens = 0;
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            uint32_t pair = load_u16(block + 2 + 8 * part + 2 * i);
            indices[i] = pair & 511;
            sevens |= pair >> 9 << 8 * i;
        }
        set_levels(run, part,
                   with_signs(magnitudes(&iq2_xs_codebook, indices, 8), with_parity(sevens)));
    }
    set_odd_scales(run, nibbles_in_turn(load_8_bytes(block + 66)), load_half(block) / 8);
}

INLINE void read_iq2_s(struct level_run *run, const uint8_t *block)
{
    EACH_PART {
        bytes32 levels = indexed(&iq2_s_codebook, 8, block + 2 + 4 * part, block[66 + part]);
        set_levels(run, part, with_signs(levels, load_u32(block + 34 + 4 * part)));
    }
    set_odd_scales(run, nibbles_in_turn(load_8_bytes(block + 74)), load_half(block) / 8);
}

INLINE void read_iq3_xxs(struct level_run *run, const uint8_t *block)
{
    uint64_t steps = 0;
    EACH_PART
        steps |= set_signed_part(run, part, indexed(&iq3_xxs_codebook, 4, block + 2 + 8 * part, 0),
                                 load_u32(block + 66 + 4 * part));
    set_odd_scales(run, each_twice(steps), load_half(block) / 4);
}

INLINE void read_iq3_s(struct level_run *run, const uint8_t *block)
{
    EACH_PART {
        bytes32 levels = indexed(&iq3_s_codebook, 4, block + 2 + 8 * part, block[66 + part]);
        set_levels(run, part, with_signs(levels, load_u32(block + 74 + 4 * part)));
    }
    __m128i steps = (__m128i)nibbles_in_turn(_mm_loadu_si32(block + 106));
    set_odd_scales(run, (bytes16)_mm_unpacklo_epi8(steps, steps), load_half(block));
}

static void widen_run(float *values, const struct level_run *run, size_t count)
{
    for (size_t i = 0; i < count; i += 8) {
        __m256i levels = _mm256_cvtepi8_epi32(load_8_bytes((const uint8_t *)run->levels + i));
        _mm256_storeu_ps(values + i, _mm256_cvtepi32_ps(levels) * run->scales[i / LEVEL_GROUP] +
                                         run->offsets[i / LEVEL_GROUP]);
    }
}

// Its id, its reader, and its block's weights and bytes; then its codebook.
#define BLOCK_FORMATS(ROW)                                                                         \
    ROW(Q4_0, read_q4_0, 32, 18, NULL)                                                             \
    ROW(Q4_1, read_q4_1, 32, 20, NULL)                                                             \
    ROW(Q5_0, read_q5_0, 32, 22, NULL)                                                             \
    ROW(Q5_1, read_q5_1, 32, 24, NULL)                                                             \
    ROW(Q2_K, read_q2_k, 256, 84, NULL)                                                            \
    ROW(Q3_K, read_q3_k, 256, 110, NULL)                                                           \
    ROW(Q4_K, read_q4_k, 256, 144, NULL)                                                           \
    ROW(Q5_K, read_q5_k, 256, 176, NULL)                                                           \
    ROW(Q6_K, read_q6_k, 256, 210, NULL)                                                           \
    ROW(IQ2_XXS, read_iq2_xxs, 256, 66, &iq2_xxs_codebook)                                         \
    ROW(IQ2_XS, read_iq2_xs, 256, 74, &iq2_xs_codebook)                                            \
    ROW(IQ2_S, read_iq2_s, 256, 82, &iq2_s_codebook)                                               \
    ROW(IQ3_XXS, read_iq3_xxs, 256, 98, &iq3_xxs_codebook)                                         \
    ROW(IQ3_S, read_iq3_s, 256, 110, &iq3_s_codebook)                                              \
    ROW(IQ4_NL, read_iq4_nl, 32, 18, &iq4_nl_codebook)                                             \
    ROW(IQ4_XS, read_iq4_xs, 256, 136, &iq4_nl_codebook)                                           \
    ROW(MXFP4, read_mxfp4, 32, 17, &mxfp4_codebook)

#define READ_32(read) read(runs + index / 8, index % 8, blocks)
#define READ_256(read) read(runs + index, blocks)

// The loops around a reader, with the reader inlined.
#define DEFINE_LOOPS(id, read, weights, bytes, codebook)                                           \
    static void read##_levels(struct level_run *restrict runs, const uint8_t *blocks,              \
                              size_t count)                                                        \
    {                                                                                              \
        for (size_t index = 0; index < count / (weights); index++, blocks += (bytes))              \
            READ_##weights(read);                                                                  \
    }                                                                                              \
    static void read##_values(float *values, const uint8_t *blocks, size_t count)                  \
    {                                                                                              \
        for (size_t at = 0; at < count; at += LEVEL_RUN) {                                         \
            struct level_run run;                                                                  \
            read##_levels(&run, blocks + at / (weights) * (bytes), LESSER(count - at, LEVEL_RUN)); \
            widen_run(values + at, &run, LESSER(count - at, LEVEL_RUN));                           \
        }                                                                                          \
    }
BLOCK_FORMATS(DEFINE_LOOPS)

#define TABLE_ROW(id, read, weights, bytes, book)                                                  \
    {FORMAT_##id,                                                                                  \
     #id,                                                                                          \
     weights,                                                                                      \
     bytes,                                                                                        \
     .decode = read##_values,                                                                      \
     .codebook = (book),                                                                           \
     .read_levels = read##_levels},
const struct format block_formats[] = {BLOCK_FORMATS(TABLE_ROW)};
const size_t block_format_count = COUNT_OF(block_formats);

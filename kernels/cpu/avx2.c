// The loops in 16 registers of 8 lanes, as on the BC-250's Zen 2.
#include "kernels/cpu/cpu.h"

#include <immintrin.h>

#define LOOPS cpu_avx2_loops
#define NAME "CPU (AVX2)"
#define TARGET
#define INLINE static inline __attribute__((always_inline))

enum { LANES = 8, PASS_COLUMNS = 4, DENSE_COLUMNS = 3 };

typedef __m256 floats;
typedef __m256_u loose_floats;
typedef __m256i integers;

#define spread _mm256_set1_ps
#define spread_word _mm256_set1_epi32
#define multiply_add _mm256_fmadd_ps
#define load_eight _mm256_loadu_ps
#define fold(lanes) (lanes)

INLINE floats load_halves(const uint16_t *halves)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)halves));
}

INLINE floats spread_half(uint16_t half)
{
    return _mm256_cvtph_ps(_mm_set1_epi16((short)half));
}

INLINE floats load_upper_halves(const uint16_t *halves)
{
    return (floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)halves)),
                                     16);
}

INLINE floats load_bytes(const uint8_t *bytes)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)bytes)));
}

INLINE integers unpack_codes(integers packed, int plane)
{
    return _mm256_srli_epi16(packed, 2 * plane) & _mm256_set1_epi8(3);
}

// A lane counts in two halves of 16 bits. Each takes 64 products of a span, at most 3 * 127 each.
// The offset, which goes to the low half, leaves that bound as it is, so neither overflows.
INLINE integers begin_count(int32_t offset)
{
    return _mm256_set1_epi32(offset & 0xffff);
}

INLINE integers add_products(integers count, integers codes, integers levels)
{
    count = _mm256_add_epi16(count, _mm256_maddubs_epi16(codes, levels));
    __asm__("" : "+x"(count)); // or the compiler reorders the sums, and runs out of registers
    return count;
}

INLINE floats end_count(integers count)
{
    return _mm256_cvtepi32_ps(_mm256_madd_epi16(count, _mm256_set1_epi16(1)));
}

#define weave_words_low _mm256_unpacklo_epi32
#define weave_words_high _mm256_unpackhi_epi32
#define weave_pairs_low _mm256_unpacklo_epi64
#define weave_pairs_high _mm256_unpackhi_epi64

INLINE floats weave_groups(floats lanes)
{
    return _mm256_permutevar8x32_ps(lanes, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
}

enum { LEVEL_BIAS = 0 };

INLINE integers add_level_products(integers count, integers weights, integers inputs)
{
    integers pairs =
        _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights));
    return _mm256_add_epi32(count, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

#define to_floats _mm256_cvtepi32_ps

#include "kernels/cpu/loops.h"

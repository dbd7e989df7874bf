// The loops in 32 registers of 16 lanes with a dot product of bytes, as on Strix Halo's Zen 5.
#include "kernels/cpu/cpu.h"

#include <immintrin.h>

#define LOOPS cpu_avx512_loops
#define NAME "CPU (AVX-512)"
#define TARGET __attribute__((target("avx512f,avx512bw,avx512vnni")))
#define INLINE TARGET static inline __attribute__((always_inline))

enum { LANES = 16, PASS_COLUMNS = 8, DENSE_COLUMNS = 6 };

typedef __m512 floats;
typedef __m512_u loose_floats;
typedef int32_t integers __attribute__((vector_size(64), may_alias));

#define spread _mm512_set1_ps
#define multiply_add _mm512_fmadd_ps
#define begin_count spread_word

INLINE integers spread_word(int32_t word)
{
    return (integers)_mm512_set1_epi32(word);
}

INLINE floats load_eight(const float *values)
{
    return _mm512_maskz_loadu_ps(0xff, values);
}

INLINE __m256 fold(floats lanes)
{
    return _mm512_castps512_ps256(lanes) + (__m256)_mm512_extractf64x4_pd((__m512d)lanes, 1);
}

INLINE floats load_halves(const uint16_t *halves)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)halves));
}

INLINE floats spread_half(uint16_t half)
{
    return _mm512_cvtph_ps(_mm256_set1_epi16((short)half));
}

INLINE floats load_upper_halves(const uint16_t *halves)
{
    return (floats)_mm512_slli_epi32(
        _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)halves)), 16);
}

INLINE floats load_bytes(const uint8_t *bytes)
{
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)bytes)));
}

INLINE integers unpack_codes(integers packed, int plane)
{
    return packed >> 2 * plane & 0x03030303;
}

INLINE integers add_products(integers count, integers codes, integers levels)
{
    return (integers)_mm512_dpbusd_epi32((__m512i)count, (__m512i)codes, (__m512i)levels);
}

INLINE floats end_count(integers count)
{
    return _mm512_cvtepi32_ps((__m512i)count);
}

#define weave_words_low(a, b) (integers) _mm512_unpacklo_epi32((__m512i)(a), (__m512i)(b))
#define weave_words_high(a, b) (integers) _mm512_unpackhi_epi32((__m512i)(a), (__m512i)(b))
#define weave_pairs_low(a, b) (integers) _mm512_unpacklo_epi64((__m512i)(a), (__m512i)(b))
#define weave_pairs_high(a, b) (integers) _mm512_unpackhi_epi64((__m512i)(a), (__m512i)(b))

INLINE floats weave_groups(floats lanes)
{
    return _mm512_permutexvar_ps(
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), lanes);
}

// The instruction wants one side unsigned, so each weight counts this much too high.
enum { LEVEL_BIAS = 128 };

INLINE integers add_level_products(integers count, integers weights, integers inputs)
{
    return add_products(count, weights ^ (int32_t)0x80808080, inputs);
}

#define to_floats end_count

#include "kernels/cpu/loops.h"

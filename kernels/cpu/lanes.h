// Arithmetic on eight floats.
#pragma once

#include <immintrin.h>

static inline float lanes_sum(__m256 lanes)
{
    __m128 four = _mm256_castps256_ps128(lanes) + _mm256_extractf128_ps(lanes, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

static inline float lanes_max(__m256 lanes)
{
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps(lanes, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

// Within 3e-7 of exp(x), relatively, and exactly 1 at 0. It is 0 from -88 down; NaN stays NaN.
static inline __m256 lanes_exp(__m256 x)
{
    x = _mm256_min_ps(_mm256_set1_ps(88), _mm256_max_ps(_mm256_set1_ps(-88), x));
    __m256 doublings = _mm256_round_ps(x * 1.44269504F, _MM_FROUND_TO_NEAREST_INT);
    // ln 2 in two parts, of which the first multiplies exactly.
    x = _mm256_fnmadd_ps(doublings, _mm256_set1_ps(0.693359375F), x);
    x = _mm256_fnmadd_ps(doublings, _mm256_set1_ps(-2.12194440e-4F), x);

    static const float taylor[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
    __m256 series = _mm256_set1_ps(1.0F / 720);
#pragma GCC unroll 6
    for (int i = 0; i < 6; i++)
        series = _mm256_fmadd_ps(series, x, _mm256_set1_ps(taylor[i]));
    __m256i exponent = _mm256_cvtps_epi32(doublings + 127.0F);
    return series * _mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23));
}

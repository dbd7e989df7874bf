// Element by element, eight at a time: every `count` is a multiple of 8. A result may be an input.
#pragma once

#include "runtime/base/common.h"

#include <immintrin.h>

static inline void vector_scale(float *result, const float *a, float scale, size_t count)
{
    for (size_t i = 0; i < count; i += 8)
        _mm256_storeu_ps(result + i, _mm256_loadu_ps(a + i) * scale);
}

static inline void vector_multiply(float *result, const float *a, const float *b, float scale,
                                   size_t count)
{
    for (size_t i = 0; i < count; i += 8)
        _mm256_storeu_ps(result + i, _mm256_loadu_ps(a + i) * scale * _mm256_loadu_ps(b + i));
}

static inline void vector_add(float *result, const float *a, const float *b, size_t count)
{
    for (size_t i = 0; i < count; i += 8)
        _mm256_storeu_ps(result + i, _mm256_loadu_ps(a + i) + _mm256_loadu_ps(b + i));
}

static inline void vector_add_scaled(float *sums, const float *a, float scale, size_t count)
{
    for (size_t i = 0; i < count; i += 8)
        _mm256_storeu_ps(sums + i, _mm256_loadu_ps(sums + i) + _mm256_loadu_ps(a + i) * scale);
}

// A NaN stays one.
static inline void vector_clamp(float *values, float low, float high, size_t count)
{
    for (size_t i = 0; i < count; i += 8) {
        __m256 raised = _mm256_max_ps(_mm256_set1_ps(low), _mm256_loadu_ps(values + i));
        _mm256_storeu_ps(values + i, _mm256_min_ps(_mm256_set1_ps(high), raised));
    }
}

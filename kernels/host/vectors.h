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

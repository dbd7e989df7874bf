// What the files of the formats share.
#pragma once

#include "kernels/format.h"

#include <immintrin.h>

extern const struct format block_formats[];
extern const size_t block_format_count;

extern const struct codebook iq2_xxs_codebook, iq2_xs_codebook, iq2_s_codebook, iq3_xxs_codebook,
    iq3_s_codebook, iq4_nl_codebook, mxfp4_codebook;

static inline uint16_t load_u16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

static inline __m128i load_8_bytes(const uint8_t *bytes)
{
    return _mm_loadl_epi64((const void *)bytes);
}

static inline __m128i load_16_bytes(const uint8_t *bytes)
{
    return _mm_loadu_si128((const void *)bytes);
}

// One decoder for each block format. A lane holds a unit of its row in registers, byte for byte as
// the file stores it, and every offset below is known when the pipeline is compiled.
//
// A decoder gives weights 8n to 8n + 7 as f16, each four in the order 0, 2, 1, 3: that is how bytes
// fall into halves, and the feed is written to match.
const uint F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11,
           Q4_K = 12, Q5_K = 13, Q6_K = 14, IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ4_NL = 20,
           IQ3_S = 21, IQ2_S = 22, IQ4_XS = 23, BF16 = 30, MXFP4 = 39;

#include "shaders/unit.glsl"

// ---- From integers to f16 ----

uint scaled(uint pair, float scale)
{
    return packFloat2x16(unpackFloat2x16(pair) * float16_t(scale));
}

// (byte - zero) * scale + offset. In an f16 of 1024 the low bits count ones.
uvec4 affine(uvec2 bytes, float zero, float scale, float offset)
{
    // The shift adds nothing. As a second literal, the mask and the 1024 would take two instructions.
    uint two_1024s = 0x64006400u | gl_NumWorkGroups.z >> 31;
    uvec4 pairs = (bytes.xxyy >> uvec4(0, 8, 0, 8) & 0x00ff00ffu) | two_1024s;
    UNROLLED(i, 4) {
        precise f16vec2 levels = unpackFloat2x16(pairs[i]) - float16_t(1024 + zero);
        pairs[i] = packFloat2x16(fma(levels, f16vec2(scale), f16vec2(offset)));
    }
    return pairs;
}

// Of eight bytes, `count` bits each, from bit `shift` up.
uvec2 fields(Unit unit, uint at, uint shift, uint count)
{
    return uvec2(word_at(unit, at), word_at(unit, at + 4)) >> shift & 0x01010101u * ((1u << count) - 1);
}

// The 32 weights of 16 bytes: the low nibbles, then the high ones.
uvec2 nibbles(Unit unit, uint at, uint n)
{
    return fields(unit, at + n % 2 * 8, n / 2 % 2 * 4, 4);
}

// A byte's bits, one to a byte.
uvec2 spread_bits(uint bits)
{
    return uvec2(bits & 15, bits >> 4 & 15) * 0x00204081u & 0x01010101u;
}

uvec4 looked_up(uvec2 indices, float scale)
{
    uvec2 both = indices | indices >> 12;
    uvec4 pairs = both.xxyy >> uvec4(0, 8, 0, 8) & 0xff;
    UNROLLED(i, 4) pairs[i] = scaled(pair_codebook[pairs[i]], scale);
    return pairs;
}

// Bit i of `signs` negates weight i.
uvec4 with_signs(uvec4 magnitudes, uint signs, float scale)
{
    uvec4 pairs = magnitudes | (uvec4(signs | signs << 14) << uvec4(15, 14, 11, 10) & 0x80008000u);
    UNROLLED(i, 4) pairs[i] = scaled(pairs[i], scale);
    return pairs;
}

// Seven signs are stored. The eighth makes their count even.
uint even_signs(uint bits)
{
    return (bits & 127) | (bitCount(bits & 127) & 1) << 7;
}

// ---- Blocks of 32 ----

uvec4 decode_q4(Unit unit, uint n, bool offset)
{
    uint at = n / 4 * (offset ? 20 : 18);
    return affine(nibbles(unit, at + (offset ? 4 : 2), n), offset ? 0 : 8, half_at(unit, at),
                  offset ? half_at(unit, at + 2) : 0);
}

uvec4 decode_q5(Unit unit, uint n, bool offset)
{
    uint at = n / 4 * (offset ? 24 : 22), fifths = at + (offset ? 4 : 2);
    return affine(nibbles(unit, fifths + 4, n) | spread_bits(byte_at(unit, fifths + n % 4)) << 4,
                  offset ? 0 : 16, half_at(unit, at), offset ? half_at(unit, at + 2) : 0);
}

uvec4 decode_q8_0(Unit unit, uint n)
{
    uint at = n / 4 * 34;
    return affine(fields(unit, at + 2 + n % 4 * 8, 0, 8) ^ 0x80808080u, 128, half_at(unit, at), 0);
}

uvec4 decode_iq4_nl(Unit unit, uint n)
{
    return looked_up(nibbles(unit, n / 4 * 18 + 2, n), half_at(unit, n / 4 * 18));
}

// The scale is 2^(byte - 127), and the codebook is doubled.
uvec4 decode_mxfp4(Unit unit, uint n)
{
    return looked_up(nibbles(unit, n / 4 * 17 + 1, n), 0.5 * uintBitsToFloat(byte_at(unit, n / 4 * 17) << 23));
}

// ---- K-quants ----

// Each run of 32 bytes holds two bits of 128 weights.
uvec2 crumbs(Unit unit, uint at, uint n)
{
    return fields(unit, at + n / 16 * 32 + n % 4 * 8, n / 4 % 4 * 2, 2);
}

// 32 bytes hold one bit of all 256.
uvec2 high_bits(Unit unit, uint at, uint n)
{
    return fields(unit, at + n % 4 * 8, n / 4, 1);
}

uvec4 decode_q2_k(Unit unit, uint n)
{
    uint scales = byte_at(unit, n / 2);
    return affine(crumbs(unit, 16, n), 0, half_at(unit, 80) * (scales & 15), -half_at(unit, 82) * (scales >> 4));
}

uvec4 decode_q3_k(Unit unit, uint n)
{
    uint i = n / 2;
    uint scale = (byte_at(unit, 96 + i % 8) >> i / 8 * 4 & 15) | (byte_at(unit, 104 + i % 4) >> i / 4 * 2 & 3) << 4;
    return affine(crumbs(unit, 32, n) | high_bits(unit, 0, n) << 2, 4, half_at(unit, 108) * (float(scale) - 32), 0);
}

// The 6-bit scale (0) or minimum (1) of run i, from the 12 bytes at 4.
float six_bits(Unit unit, uint i, uint which)
{
    uint first = byte_at(unit, 4 + which * 4 + i % 4);
    return i < 4 ? first & 63 : (byte_at(unit, 8 + i) >> which * 4 & 15) | first >> 6 << 4;
}

uvec4 decode_q4_k(Unit unit, uint n, bool fifth_bits)
{
    uvec2 levels = fields(unit, (fifth_bits ? 48 : 16) + n / 8 * 32 + n % 4 * 8, n / 4 % 2 * 4, 4);
    if (fifth_bits)
        levels |= high_bits(unit, 16, n) << 4;
    return affine(levels, 0, half_at(unit, 0) * six_bits(unit, n / 4, 0), -half_at(unit, 2) * six_bits(unit, n / 4, 1));
}

uvec4 decode_q6_k(Unit unit, uint n)
{
    uvec2 levels = fields(unit, n / 16 * 64 + n % 8 * 8, n / 8 % 2 * 4, 4) | crumbs(unit, 128, n) << 4;
    return affine(levels, 32, half_at(unit, 208) * bitfieldExtract(int(byte_at(unit, 192 + n / 2)), 0, 8), 0);
}

// ---- Codebooks of 256 ----

// d * (2 * level + 1) * size, with d from the f16 at the block's start.
float odd_scale(Unit unit, uint level, float size)
{
    float d = half_at(unit, 0) * size;
    return fma(float(level), 2 * d, d);
}

uint nibble_at(Unit unit, uint at, uint i)
{
    return byte_at(unit, at + i / 2) >> i % 2 * 4 & 15;
}

uvec4 decode_iq2_xxs(Unit unit, uint n)
{
    uint at = 2 + n / 4 * 8, signs = word_at(unit, at + 4);
    return with_signs(eight_codebook[byte_at(unit, at + n % 4)], even_signs(signs >> n % 4 * 7), odd_scale(unit, signs >> 28, 0.125));
}

uvec4 decode_iq2_xs(Unit unit, uint n)
{
    uint code = short_at(unit, 2 + 2 * n);
    return with_signs(eight_codebook[code & 511], even_signs(code >> 9), odd_scale(unit, nibble_at(unit, 66, n / 2), 0.125));
}

uvec4 decode_iq2_s(Unit unit, uint n)
{
    uint index = byte_at(unit, 2 + n) | (byte_at(unit, 66 + n / 4) >> n % 4 * 2 & 3) << 8;
    return with_signs(eight_codebook[index], byte_at(unit, 34 + n), odd_scale(unit, nibble_at(unit, 74, n / 2), 0.125));
}

uvec4 decode_iq3_xxs(Unit unit, uint n)
{
    uint signs = word_at(unit, 66 + n / 4 * 4);
    return with_signs(uvec4(four_codebook[byte_at(unit, 2 + 2 * n)], four_codebook[byte_at(unit, 3 + 2 * n)]),
                  even_signs(signs >> n % 4 * 7), odd_scale(unit, signs >> 28, 0.25));
}

uvec4 decode_iq3_s(Unit unit, uint n)
{
    uint ninths = byte_at(unit, 66 + n / 4) >> n % 4 * 2;
    return with_signs(uvec4(four_codebook[byte_at(unit, 2 + 2 * n) | (ninths & 1) << 8],
                        four_codebook[byte_at(unit, 3 + 2 * n) | (ninths & 2) << 7]),
                  byte_at(unit, 74 + n), odd_scale(unit, nibble_at(unit, 106, n / 4), 1));
}

uvec4 decode_iq4_xs(Unit unit, uint n)
{
    uint scale = nibble_at(unit, 4, n / 4) | (short_at(unit, 2) >> n / 4 * 2 & 3) << 4;
    return looked_up(nibbles(unit, 8 + n / 4 * 16, n), half_at(unit, 0) * (float(scale) - 32));
}

// ---- Floats ----

float float_at(Unit unit, uint i)
{
    return FORMAT == F16 ? half_at(unit, 2 * i)
                         : uintBitsToFloat(FORMAT == BF16 ? short_at(unit, 2 * i) << 16 : word_at(unit, 4 * i));
}

uvec4 decode_floats(Unit unit, uint n)
{
    uvec4 pairs;
    UNROLLED(i, 4) {
        uint first = 8 * n + i / 2 * 4 + i % 2;
        pairs[i] = packHalf2x16(vec2(float_at(unit, first), float_at(unit, first + 2)));
    }
    return pairs;
}

uvec4 decode_eight(Unit unit, uint n)
{
    switch (FORMAT) {
    case Q4_0: case Q4_1: return decode_q4(unit, n, FORMAT == Q4_1);
    case Q5_0: case Q5_1: return decode_q5(unit, n, FORMAT == Q5_1);
    case Q8_0: return decode_q8_0(unit, n);
    case Q2_K: return decode_q2_k(unit, n);
    case Q3_K: return decode_q3_k(unit, n);
    case Q4_K: case Q5_K: return decode_q4_k(unit, n, FORMAT == Q5_K);
    case Q6_K: return decode_q6_k(unit, n);
    case IQ2_XXS: return decode_iq2_xxs(unit, n);
    case IQ2_XS: return decode_iq2_xs(unit, n);
    case IQ2_S: return decode_iq2_s(unit, n);
    case IQ3_XXS: return decode_iq3_xxs(unit, n);
    case IQ3_S: return decode_iq3_s(unit, n);
    case IQ4_NL: return decode_iq4_nl(unit, n);
    case IQ4_XS: return decode_iq4_xs(unit, n);
    case MXFP4: return decode_mxfp4(unit, n);
    default: return decode_floats(unit, n);
    }
}

// One decoder for each block format. A lane holds a unit of its row in registers, byte for byte as
// the file stores it, and every offset below is known when the pipeline is compiled.
//
// A decoder gives weights 8n to 8n + 7 as f16, each four in the order 0, 2, 1, 3: that is how bytes
// fall into halves, and the feed is written to match.
const uint F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11,
           Q4_K = 12, Q5_K = 13, Q6_K = 14, IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ4_NL = 20,
           IQ3_S = 21, IQ2_S = 22, IQ4_XS = 23, BF16 = 30, MXFP4 = 39;

#include "shaders/unit.glsl"

// Where weights have no offset, the scale is kept apart, so that a product can apply it to the sum
// of SCALE_RUN of them. The pairs are then about as small as weights, and overflow no sooner.
struct Eight {
    uvec4 pairs;
    float scale;
};

const bool FLOATS = FORMAT == F32 || FORMAT == F16 || FORMAT == BF16;
const bool OFFSET =
    FORMAT == Q4_1 || FORMAT == Q5_1 || FORMAT == Q2_K || FORMAT == Q4_K || FORMAT == Q5_K;
const bool SCALE_APART = !FLOATS && !OFFSET;
const uint SCALE_RUN =
    FORMAT == Q3_K || FORMAT == Q6_K || FORMAT == IQ2_XS || FORMAT == IQ2_S ? 16 : 32;

// ---- From integers to f16 ----

// Of each of eight bytes, `count` bits from bit `shift` up.
struct Fields {
    uvec2 bytes;
    uint shift, count;
};

Fields fields(Unit unit, uint at, uint shift, uint count)
{
    return Fields(uvec2(word_at(unit, at), word_at(unit, at + 4)), shift, count);
}

Fields joined(Fields low, Fields high)
{
    uint mask = 0x01010101u * ((1u << low.count) - 1);
    uvec2 above = high.shift > low.count ? high.bytes >> high.shift - low.count
                                         : high.bytes << low.count - high.shift;
    return Fields((low.bytes >> low.shift & mask) | (above & ~mask), 0, low.count + high.count);
}

// (field - zero) / 2^halvings. A field is masked where it lies, and given the exponent that suits.
uvec4 levels_of(Fields field, uint zero, uint halvings)
{
    uint base = (25 - field.shift - halvings) << 10, mask = (1u << field.count) - 1 << field.shift;
    // The shift adds nothing. On NVIDIA a second literal would cost a second instruction.
    uint bases = base * 0x10001u | gl_NumWorkGroups.z >> 31;
    uvec4 pairs = (field.bytes.xxyy >> uvec4(0, 8, 0, 8) & mask * 0x10001u) | bases;
    UNROLLED(i, 4) {
        precise f16vec2 levels =
            unpackFloat2x16(pairs[i]) - unpackFloat2x16((base + (zero << field.shift)) * 0x10001u);
        pairs[i] = packFloat2x16(levels);
    }
    return pairs;
}

// field * scale + offset.
Eight affine(Fields field, float scale, float offset)
{
    uvec4 pairs = levels_of(field, 0, 0);
    UNROLLED(i, 4) {
        precise f16vec2 weights = fma(unpackFloat2x16(pairs[i]), f16vec2(scale), f16vec2(offset));
        pairs[i] = packFloat2x16(weights);
    }
    return Eight(pairs, 1);
}

// (field - half its range) * scale.
Eight centred(Fields field, float scale)
{
    return Eight(levels_of(field, 1u << field.count - 1, field.count + 3),
                 scale * (8u << field.count));
}

// The 32 weights of 16 bytes: the low nibbles, then the high ones.
Fields nibbles(Unit unit, uint at, uint n)
{
    return fields(unit, at + n % 2 * 8, n / 2 % 2 * 4, 4);
}

Eight looked_up(Fields nibble, float scale)
{
    uvec2 both = joined(nibble, Fields(nibble.bytes, nibble.shift + 16, 4)).bytes;
    uvec4 pairs = both.xxyy >> uvec4(0, 8, 0, 8) & 0xff;
    UNROLLED(i, 4) pairs[i] = pair_codebook[pairs[i]];
    return Eight(pairs, scale * CODEBOOK_DIVISOR);
}

// Bit i of `signs` negates weight i. Bits 8 to 15 are ignored.
Eight with_signs(uvec4 magnitudes, uint signs, float scale)
{
    return Eight(magnitudes | (uvec4(signs | signs << 14) << uvec4(15, 14, 11, 10) & 0x80008000u),
                 scale * CODEBOOK_DIVISOR);
}

// Seven signs are stored. The eighth makes their count even.
uint even_signs(uint bits)
{
    return (bits & 127) | bitCount(bits & 127) << 7;
}

// ---- Blocks of 32 ----

// The scale is at `at`, and any offset follows it.
Eight decode_32(Unit unit, uint at, Fields levels)
{
    return OFFSET ? affine(levels, half_at(unit, at), half_at(unit, at + 2))
                  : centred(levels, half_at(unit, at));
}

Eight decode_q4(Unit unit, uint n)
{
    uint at = n / 4 * (OFFSET ? 20 : 18);
    return decode_32(unit, at, nibbles(unit, at + (OFFSET ? 4 : 2), n));
}

Eight decode_q5(Unit unit, uint n)
{
    uint at = n / 4 * (OFFSET ? 24 : 22), fifths = at + (OFFSET ? 4 : 2);
    uint bits = byte_at(unit, fifths + n % 4);
    Fields one_to_a_byte = Fields((uvec2(bits << 4, bits) & 0xf0) * 0x00204081u, 4, 1);
    return decode_32(unit, at, joined(nibbles(unit, fifths + 4, n), one_to_a_byte));
}

Eight decode_q8_0(Unit unit, uint n)
{
    Fields levels = fields(unit, n / 4 * 34 + 2 + n % 4 * 8, 0, 8);
    levels.bytes ^= 0x80808080u;
    return centred(levels, half_at(unit, n / 4 * 34));
}

Eight decode_iq4_nl(Unit unit, uint n)
{
    return looked_up(nibbles(unit, n / 4 * 18 + 2, n), half_at(unit, n / 4 * 18));
}

// The scale is 2^(byte - 127), and the codebook is doubled.
Eight decode_mxfp4(Unit unit, uint n)
{
    return looked_up(nibbles(unit, n / 4 * 17 + 1, n),
                     0.5 * uintBitsToFloat(byte_at(unit, n / 4 * 17) << 23));
}

// ---- K-quants ----

// Each run of 32 bytes holds two bits of 128 weights.
Fields crumbs(Unit unit, uint at, uint n)
{
    return fields(unit, at + n / 16 * 32 + n % 4 * 8, n / 4 % 4 * 2, 2);
}

// 32 bytes hold one bit of all 256.
Fields high_bits(Unit unit, uint at, uint n)
{
    return fields(unit, at + n % 4 * 8, n / 4, 1);
}

// Scales are unpacked a word at a time, since a byte becomes a float in one instruction.
float byte_of(uint word, uint i)
{
    return float(unpack8(word)[i]);
}

Eight decode_q2_k(Unit unit, uint n)
{
    uint scales = word_at(unit, n / 8 * 4);
    return affine(crumbs(unit, 16, n), half_at(unit, 80) * byte_of(scales & 0x0f0f0f0fu, n / 2 % 4),
                  -half_at(unit, 82) * byte_of(scales >> 4 & 0x0f0f0f0fu, n / 2 % 4));
}

Eight decode_q3_k(Unit unit, uint n)
{
    uint scales = (word_at(unit, 96 + n / 8 % 2 * 4) >> n / 16 * 4 & 0x0f0f0f0fu) |
                  (word_at(unit, 104) >> n / 8 * 2 & 0x03030303u) << 4;
    return centred(joined(crumbs(unit, 32, n), high_bits(unit, 0, n)),
                   half_at(unit, 108) * (byte_of(scales, n / 2 % 4) - 32));
}

// The 6-bit scale (0) or minimum (1) of run i, from the 12 bytes at 4.
float six_bits(Unit unit, uint i, uint which)
{
    uint first = word_at(unit, 4 + which * 4), last = word_at(unit, 12) >> which * 4;
    return byte_of(i < 4 ? first & 0x3f3f3f3fu : (last & 0x0f0f0f0fu) | (first >> 2 & 0x30303030u),
                   i % 4);
}

Eight decode_q4_k(Unit unit, uint n, bool fifth_bits)
{
    Fields levels = fields(unit, (fifth_bits ? 48 : 16) + n / 8 * 32 + n % 4 * 8, n / 4 % 2 * 4, 4);
    if (fifth_bits)
        levels = joined(levels, high_bits(unit, 16, n));
    return affine(levels, half_at(unit, 0) * six_bits(unit, n / 4, 0),
                  -half_at(unit, 2) * six_bits(unit, n / 4, 1));
}

Eight decode_q6_k(Unit unit, uint n)
{
    Fields low = fields(unit, n / 16 * 64 + n % 8 * 8, n / 8 % 2 * 4, 4);
    return centred(joined(low, crumbs(unit, 128, n)),
                   half_at(unit, 208) * bitfieldExtract(int(byte_at(unit, 192 + n / 2)), 0, 8));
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

Eight decode_iq2_xxs(Unit unit, uint n)
{
    uint at = 2 + n / 4 * 8, signs = word_at(unit, at + 4);
    return with_signs(eight_codebook[byte_at(unit, at + n % 4)], even_signs(signs >> n % 4 * 7),
                      odd_scale(unit, signs >> 28, 0.125));
}

Eight decode_iq2_xs(Unit unit, uint n)
{
    uint code = short_at(unit, 2 + 2 * n);
    return with_signs(eight_codebook[code & 511], even_signs(code >> 9),
                      odd_scale(unit, nibble_at(unit, 66, n / 2), 0.125));
}

Eight decode_iq2_s(Unit unit, uint n)
{
    uint index = byte_at(unit, 2 + n) | (byte_at(unit, 66 + n / 4) >> n % 4 * 2 & 3) << 8;
    return with_signs(eight_codebook[index], byte_at(unit, 34 + n),
                      odd_scale(unit, nibble_at(unit, 74, n / 2), 0.125));
}

Eight decode_iq3_xxs(Unit unit, uint n)
{
    uint signs = word_at(unit, 66 + n / 4 * 4);
    return with_signs(
        uvec4(four_codebook[byte_at(unit, 2 + 2 * n)], four_codebook[byte_at(unit, 3 + 2 * n)]),
        even_signs(signs >> n % 4 * 7), odd_scale(unit, signs >> 28, 0.25));
}

Eight decode_iq3_s(Unit unit, uint n)
{
    uint ninths = byte_at(unit, 66 + n / 4) >> n % 4 * 2;
    return with_signs(uvec4(four_codebook[byte_at(unit, 2 + 2 * n) | (ninths & 1) << 8],
                            four_codebook[byte_at(unit, 3 + 2 * n) | (ninths & 2) << 7]),
                      byte_at(unit, 74 + n), odd_scale(unit, nibble_at(unit, 106, n / 4), 1));
}

Eight decode_iq4_xs(Unit unit, uint n)
{
    uint scale = nibble_at(unit, 4, n / 4) | (short_at(unit, 2) >> n / 4 * 2 & 3) << 4;
    return looked_up(nibbles(unit, 8 + n / 4 * 16, n), half_at(unit, 0) * (float(scale) - 32));
}

// ---- Floats ----

float float_at(Unit unit, uint i)
{
    return FORMAT == F16 ? half_at(unit, 2 * i)
                         : uintBitsToFloat(FORMAT == BF16 ? short_at(unit, 2 * i) << 16
                                                          : word_at(unit, 4 * i));
}

Eight decode_floats(Unit unit, uint n)
{
    uvec4 pairs;
    UNROLLED(i, 4) {
        uint first = 8 * n + i / 2 * 4 + i % 2;
        pairs[i] = packHalf2x16(vec2(float_at(unit, first), float_at(unit, first + 2)));
    }
    return Eight(pairs, 1);
}

Eight decode(Unit unit, uint n)
{
    switch (FORMAT) {
    case Q4_0:
    case Q4_1:
        return decode_q4(unit, n);
    case Q5_0:
    case Q5_1:
        return decode_q5(unit, n);
    case Q8_0:
        return decode_q8_0(unit, n);
    case Q2_K:
        return decode_q2_k(unit, n);
    case Q3_K:
        return decode_q3_k(unit, n);
    case Q4_K:
    case Q5_K:
        return decode_q4_k(unit, n, FORMAT == Q5_K);
    case Q6_K:
        return decode_q6_k(unit, n);
    case IQ2_XXS:
        return decode_iq2_xxs(unit, n);
    case IQ2_XS:
        return decode_iq2_xs(unit, n);
    case IQ2_S:
        return decode_iq2_s(unit, n);
    case IQ3_XXS:
        return decode_iq3_xxs(unit, n);
    case IQ3_S:
        return decode_iq3_s(unit, n);
    case IQ4_NL:
        return decode_iq4_nl(unit, n);
    case IQ4_XS:
        return decode_iq4_xs(unit, n);
    case MXFP4:
        return decode_mxfp4(unit, n);
    default:
        return decode_floats(unit, n);
    }
}

uvec4 decode_eight(Unit unit, uint n)
{
    Eight eight = decode(unit, n);
    if (SCALE_APART)
        UNROLLED(i, 4)
            eight.pairs[i] =
                packFloat2x16(unpackFloat2x16(eight.pairs[i]) * float16_t(eight.scale));
    return eight.pairs;
}

// Decoders for the formats that stay as the file stores them. FORMAT is GGUF's number.
const uint FORMAT_F32 = 0, FORMAT_F16 = 1, FORMAT_Q8_0 = 8, FORMAT_BF16 = 30;

vec4 bf16_quad(uvec2 words)
{
    return uintBitsToFloat(uvec4(words.x << 16, words.x & 0xffff0000u, words.y << 16,
                                 words.y & 0xffff0000u));
}

vec4 f16_quad(uvec2 words)
{
    return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
}

// A block is an f16 scale and 32 signed bytes, aligned to two.
vec4 q8_0_quad(uint64_t row, uint quad)
{
    uint block = quad / 8 * 17, at = block + 1 + quad % 8 * 2;
    int low = int(load_uint16_t(row, at)), high = int(load_uint16_t(row, at + 1));
    precise vec4 weights = unpackHalf2x16(uint(load_uint16_t(row, block))).x *
                           vec4(bitfieldExtract(low, 0, 8), bitfieldExtract(low, 8, 8),
                                bitfieldExtract(high, 0, 8), bitfieldExtract(high, 8, 8));
    return weights;
}

// Weights 8 * index and up of a row.
mat2x4 decode_eight(uint64_t row, uint index)
{
    if (FORMAT == FORMAT_F32)
        return mat2x4(load_vec4(row, 2 * index), load_vec4(row, 2 * index + 1));
    if (FORMAT == FORMAT_Q8_0)
        return mat2x4(q8_0_quad(row, 2 * index), q8_0_quad(row, 2 * index + 1));
    uvec4 words = load_uvec4(row, index);
    if (FORMAT == FORMAT_BF16)
        return mat2x4(bf16_quad(words.xy), bf16_quad(words.zw));
    return mat2x4(f16_quad(words.xy), f16_quad(words.zw));
}

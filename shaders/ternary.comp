#version 460
// Ternary products of any width on the vector units. Each group of inputs is added to its slice as
// fma(sum * weight scale, activation scale, slice).
//
// PRODUCT_DOT. Codes 0..3 times signed bytes; the sum starts at minus the activations' sum.
// PRODUCT_HALF. A masked word is two f16 subnormals, code * 4^k / 2^24, for quad k of the word. The
//   activations come multiplied by 4^(3 - k), so sums are in units of 2^-18, and exact up to 2048.
// PRODUCT_SAD. A weight becomes the byte 0, 14 (+1) or 224 (-1), and an activation a is 119 + a.
//   Masked SAD skips the zeros and adds |difference|, 105 + a or 105 - a, four at a time; the sum
//   starts at -105 for each weight that is not zero. Only its low 16 bits count.
#extension GL_EXT_integer_dot_product : require
#include "shaders/common.glsl"
TERNARY_CONSTANTS(CONSTANT)
#include "shaders/product.glsl"
#include "shaders/trits.glsl"

const uint BLOCK_INPUTS = TILE_INPUTS, PARTS = 1, BLOCK_BYTES = TILE_BYTES(PACKING, SCALES);
const uint GROUP_WORDS = GROUP / 16, RECORD = RECORD_BYTES(PRODUCT, GROUP);

Trits held[DEPTH * OWN_ROWS];

void load_block(uint slot, uint64_t tiles, uint row, uint block, uint blocks)
{
    held[slot] = load_trits(tiles, row, block, blocks);
}

#include "shaders/vector.glsl"

int byte_distance(uint weights, uint activations, int bit)
{
    int weight = int(bitfieldExtract(weights, bit, 8));
    return weight == 0 ? 0 : abs(weight - int(bitfieldExtract(activations, bit, 8)));
}

// Mesa turns exactly this shape into v_msad_u8: bytes from the lowest, the running sum last.
int masked_sad(uint weights, uint activations, int sum)
{
    return byte_distance(weights, activations, 0) + byte_distance(weights, activations, 8) +
           byte_distance(weights, activations, 16) + byte_distance(weights, activations, 24) + sum;
}

// Quad k of a word, as the operand of its product. PRODUCT_HALF needs two.
uvec2 operand(Trits trits, uint word, uint k)
{
    uint bits = trit_word(trits, word);
    if (PRODUCT == PRODUCT_HALF)
        return uvec2(bits, bits >> 8) & (0x00030003u << 2 * k);
    if (PRODUCT == PRODUCT_SAD)
        return uvec2(times(bits >> (k & 2) & (0x11111111u << k % 2), 14 >> k % 2));
    return uvec2(quad_codes(trits, 4 * word + k));
}

uvec2 group_header(uint64_t record, uint group)
{
    return load_uvec2(record + RECORD_VALUE_BYTES(PRODUCT), group);
}

// A group's running sum is one word: an integer, or two f16.
uint first_sum(Trits trits, uint64_t record, uint group)
{
    if (PRODUCT != PRODUCT_SAD)
        return PRODUCT == PRODUCT_HALF ? 0 : group_header(record, group).y;
    int nonzero = 0;
    UNROLLED(i, GROUP_WORDS) nonzero += bitCount(trit_word(trits, group * GROUP_WORDS + i));
    return times(nonzero, -SAD_LEVELS);
}

uint add_quad(uint sum, uvec2 weights, uvec4 activations[2], uint k)
{
    if (PRODUCT == PRODUCT_SAD)
        return masked_sad(weights.x, activations[0][k], int(sum));
    if (PRODUCT == PRODUCT_DOT)
        return dotPacked4x8EXT(int(weights.x), int(activations[0][k])) + int(sum);
    precise f16vec2 halves = unpackFloat2x16(sum);
    UNROLLED(i, 2)
        halves = fma(unpackFloat2x16(weights[i]),
                     unpackFloat2x16(activations[k / 2][k % 2 * 2 + i]), halves);
    return packFloat2x16(halves);
}

float last_sum(uint sum, uint start)
{
    if (PRODUCT != PRODUCT_HALF)
        return float(PRODUCT == PRODUCT_SAD ? bitfieldExtract(int(sum), 0, 16) : int(sum));
    vec2 halves = vec2(unpackFloat2x16(sum));
    precise float result = halves.x + uintBitsToFloat(start) + halves.y;
    return result;
}

void end_group(uint c, uint r, uint sum, float weight_scale, uvec2 header)
{
    precise float slice =
        fma(last_sum(sum, header.y) * weight_scale, uintBitsToFloat(header.x), slice_sums[c][r]);
    slice_sums[c][r] = slice;
}

// Column by column within 64 bytes of activations, which is one scalar load on AMD. In any other
// order the compiler holds a load for every column at once, and spills. Five-trit words straddle
// such chunks, so a column takes them all.
void add_block(uint first_slot, uint block, bool past)
{
    const uint LOADS = PRODUCT == PRODUCT_HALF ? 2 : 1,
               WORDS = PACKING == PACKING_TRITS ? 8 : 4 / LOADS;
    uint sums[OWN_COLUMNS][OWN_ROWS];
    UNROLLED(chunk, 8 / WORDS) {
        uvec2 weights[OWN_ROWS][WORDS][4];
        UNROLLED(r, OWN_ROWS)
            UNROLLED(i, WORDS)
                UNROLLED(k, 4)
                    weights[r][i][k] = operand(held[first_slot + r], chunk * WORDS + i, k);
        UNROLLED(c, OWN_COLUMNS)
            UNROLLED(i, WORDS) {
                uint word = chunk * WORDS + i, group = word / GROUP_WORDS;
                uint64_t record = record_of(block, c);
                uvec4 activations[2];
                UNROLLED(n, LOADS) activations[n] = load_uvec4(record, word * LOADS + n);
                if (word % GROUP_WORDS == 0)
                    UNROLLED(r, OWN_ROWS)
                        sums[c][r] = first_sum(held[first_slot + r], record, group);
                UNROLLED(k, 4)
                    UNROLLED(r, OWN_ROWS)
                        sums[c][r] = add_quad(sums[c][r], weights[r][i][k], activations, k);
                if ((word + 1) % GROUP_WORDS == 0)
                    UNROLLED(r, OWN_ROWS)
                        end_group(c, r, sums[c][r],
                                  past ? 0 : quad_scale(held[first_slot + r], 4 * word),
                                  group_header(record, group));
            }
    }
}

void main()
{
    if (first_job())
        run_jobs();
}

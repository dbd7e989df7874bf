#include "kernels/gpu/pack.h"

#include "shaders/interface.h"

#include <string.h>

// The eight words of a trit_block, or the quads' four bytes as words.
typedef uint32_t words __attribute__((vector_size(32)));

// Exchanges the bits in `mask` with those `distance` above them.
static words swap_bits(words x, uint32_t mask, int distance)
{
    words differing = ((x >> distance) ^ x) & mask;
    return x ^ differing ^ (differing << distance);
}

// A word's 16 codes are a 4 x 4 matrix with a quad in each byte. Tiles hold its transpose.
static words as_codes(words x)
{
    return swap_bits(swap_bits(x, 0x00cc00cc, 6), 0x0000f0f0, 12);
}

// The even bits of each byte, moved together in its low half.
static words gather_even_bits(words x)
{
    x &= 0x55555555;
    x = (x | x >> 1) & 0x33333333;
    return (x | x >> 2) & 0x0f0f0f0f;
}

static words as_signs(words codes)
{
    return gather_even_bits(codes >> 1) | gather_even_bits(~(codes | codes >> 1)) << 4;
}

// Each byte's five-digit number, as the least fraction of 256 that starts with those digits.
static words as_fractions(words numbers)
{
    words fractions = {0};
    for (int bit = 0; bit < 32; bit += 8)
        fractions |= ((numbers >> bit & 0xff) * 256 + 242) / 243 << bit;
    return fractions;
}

static uint32_t quad_of(words codes, int quad)
{
    return codes[quad / 4] >> quad % 4 * 2 & 0x03030303;
}

static words as_trits(words codes)
{
    words numbers = {0};
#pragma GCC unroll 30
    for (int quad = 0; quad < 30; quad++)
        numbers[quad / 5] = 3 * numbers[quad / 5] + quad_of(codes, quad);
    uint32_t last = 0;
    for (int digit = 0; digit < 4; digit++)
        last = 3 * last + (quad_of(codes, 30 + digit / 2) >> digit % 2 * 8 & 0x00ff00ff);
    numbers[6] = 3 * (last | last >> 8) & 0xffff;
    return as_fractions(numbers);
}

// Returns the start of the next plane.
static uint8_t *put_item(uint8_t *plane, uint32_t lane, const void *item, size_t bytes)
{
    memcpy(plane + lane * bytes, item, bytes);
    return plane + TILE_ROWS * bytes;
}

bool pack_trits(uint8_t *tiles, uint32_t lane, uint32_t packing, const struct matrix *matrix,
                const uint8_t *stored)
{
    words threes = {0};
    for (uint32_t index = 0; index < DIVIDE_UP(matrix->inputs, TILE_INPUTS); index++) {
        struct trit_block block;
        matrix->format->read_trits(&block, stored, matrix->inputs, index);
        words packed;
        memcpy(&packed, block.codes, sizeof packed);
        packed = as_codes(packed);
        threes |= packed & packed >> 1 & 0x55555555;
        if (packing != PACKING_CODES)
            packed = packing == PACKING_SIGNS ? as_signs(packed) : as_trits(packed);

        const char *bytes = (const char *)&packed;
        tiles = put_item(tiles, lane, bytes, 16);
        if (packing == PACKING_TRITS)
            tiles = put_item(put_item(tiles, lane, bytes + 16, 8), lane, bytes + 24, 2);
        else
            tiles = put_item(tiles, lane, bytes + 16, 16);
        for (uint32_t i = 0; i < TILE_INPUTS / matrix->format->trits_per_scale; i++)
            tiles = put_item(tiles, lane, &block.scales[i], sizeof *block.scales);
    }
    uint32_t any_three = 0;
    for (int i = 0; i < 8; i++)
        any_three |= threes[i];
    return packing == PACKING_CODES || !any_three;
}

void pack_units(uint8_t *tiles, uint32_t lane, uint32_t unit_bytes, const uint8_t *stored,
                size_t bytes)
{
    for (size_t done = 0; done < bytes; done += unit_bytes) {
        uint8_t padded[UNIT_BYTES_MAX];
        const uint8_t *unit = stored + done;
        if (bytes - done < unit_bytes)
            unit = memcpy(memset(padded, 0, unit_bytes), unit, bytes - done);
        for (uint32_t plane = 0; plane < unit_bytes / 16; plane++, unit += 16)
            tiles = put_item(tiles, lane, unit, 16);
#pragma GCC unroll 3
        for (uint32_t size = 8; size >= 2; size /= 2) {
            if (unit_bytes & size) {
                tiles = put_item(tiles, lane, unit, size);
                unit += size;
            }
        }
    }
}

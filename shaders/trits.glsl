// Reads ternary tiles; interface.h has their layout.
// The 16-bit items stay as they are loaded: widening one would wait for it, and undo the prefetch.
struct Trits {
    uvec4 words[2];
    float16_t last_bytes; // of PACKING_TRITS
    float16_t scales[2];  // for each half
};

// `row` counts from the one that `tiles` starts with.
Trits load_trits(uint64_t tiles, uint row, uint block, uint blocks)
{
    uint lane = row % TILE_ROWS;
    uint tile = tile_index(row, block, blocks) * (TILE_BYTES(PACKING, SCALES) / 16);
    Trits trits;
    trits.words[0] = load_uvec4(tiles, tile + lane);
    if (PACKING == PACKING_TRITS) {
        trits.words[1].xy = load_uvec2(tiles + 512, 2 * tile + lane);
        trits.last_bytes = load_float16_t(tiles + 768, 8 * tile + lane);
    } else {
        trits.words[1] = load_uvec4(tiles + 512, tile + lane);
    }
    uint64_t scales = tiles + TILE_CODE_BYTES(PACKING);
    trits.scales[0] = load_float16_t(scales, 8 * tile + lane);
    trits.scales[1] = SCALES == 2 ? load_float16_t(scales + 64, 8 * tile + lane) : trits.scales[0];
    return trits;
}

uint trit_word(Trits trits, uint index)
{
    return trits.words[index / 4][index % 4];
}

float quad_scale(Trits trits, uint quad)
{
    return float(trits.scales[quad / 16]);
}

// Neither half overflows, so the packed multiply will do; AMD's 32-bit one runs at quarter rate.
uint times(uint halves, uint factor)
{
    return pack32(unpack16(halves) * uint16_t(factor));
}

// The first `count` digits of each byte, as a number: the byte times 3^count, over 256.
uint leading_digits(uint bytes, uint count)
{
    const uint POWERS[6] = {1, 3, 9, 27, 81, 243};
    uint even = times(bytes & 0x00ff00ffu, POWERS[count]);
    uint odd = times(bytes >> 8 & 0x00ff00ffu, POWERS[count]);
    return (even >> 8 & 0x00ff00ffu) | (odd & 0xff00ff00u);
}

uint digits(uint bytes, uint index)
{
    return leading_digits(bytes, index + 1) - (index == 0 ? 0 : 3 * leading_digits(bytes, index));
}

// Weight + 1, in each byte. The compiler shares the work among the quads of a word.
uint quad_codes(Trits trits, uint quad)
{
    if (PACKING == PACKING_CODES)
        return trit_word(trits, quad / 4) >> (quad % 4 * 2) & 0x03030303u;
    if (PACKING == PACKING_SIGNS) {
        uint bits = trit_word(trits, quad / 4) >> (quad % 4);
        return 0x01010101u + (bits & 0x01010101u) - (bits >> 4 & 0x01010101u);
    }
    if (quad < 30)
        return digits(trit_word(trits, quad / 5), quad % 5);
    uint last = float16BitsToUint16(trits.last_bytes), spread = (last | last << 8) & 0x00ff00ffu;
    return digits(spread, quad % 2 * 2) | digits(spread, quad % 2 * 2 + 1) << 8;
}

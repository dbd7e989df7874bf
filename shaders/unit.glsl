// Reads the tiles of block formats, and their codebooks; interface.h has the layouts.
const uint UNIT_WORDS = DIVIDE_UP(UNIT_BYTES, 4);

// A lane holds UNITS_HELD units, and a Unit is the number of one.
#define Unit uint
uint unit_words[UNITS_HELD][UNIT_WORDS];
float16_t unit_ends[UNITS_HELD]; // two last bytes stay as loaded, as in trits.glsl

// A format uses one of these at most.
shared uint pair_codebook[CODEBOOK_WIDTH == 1 ? CODEBOOK_ENTRIES : 1];
shared uvec2 four_codebook[CODEBOOK_WIDTH == 4 ? CODEBOOK_ENTRIES : 1];
shared uvec4 eight_codebook[CODEBOOK_WIDTH == 8 ? CODEBOOK_ENTRIES : 1];

// All threads must call it.
void load_codebook(uint64_t codebook)
{
    if (CODEBOOK_WIDTH == 0)
        return;
    UNROLLED(turn, DIVIDE_UP(CODEBOOK_ENTRIES, THREADS)) {
        uint i = turn * THREADS + thread_index();
        if (i < CODEBOOK_ENTRIES && CODEBOOK_WIDTH == 1)
            pair_codebook[i] = load_uint(codebook, i);
        if (i < CODEBOOK_ENTRIES && CODEBOOK_WIDTH == 4)
            four_codebook[i] = load_uvec2(codebook, i);
        if (i < CODEBOOK_ENTRIES && CODEBOOK_WIDTH == 8)
            eight_codebook[i] = load_uvec4(codebook, i);
    }
    barrier();
}

// `row` counts from the one that `tiles` starts with.
void load_unit(Unit unit, uint64_t tiles, uint row, uint block, uint blocks)
{
    uint lane = row % TILE_ROWS,
         tile = tile_index(row, block, blocks) * (TILE_ROWS * UNIT_BYTES / 16);
    UNROLLED(plane, UNIT_BYTES / 16) {
        uvec4 words = load_uvec4(tiles + plane * 512, tile + lane);
        UNROLLED(i, 4) unit_words[unit][4 * plane + i] = words[i];
    }
    if ((UNIT_BYTES & 8) != 0) {
        uvec2 words = load_uvec2(tiles + (UNIT_BYTES & ~15) * TILE_ROWS, 2 * tile + lane);
        UNROLLED(i, 2) unit_words[unit][UNIT_BYTES / 16 * 4 + i] = words[i];
    }
    if ((UNIT_BYTES & 4) != 0)
        unit_words[unit][UNIT_BYTES / 8 * 2] =
            load_uint(tiles + (UNIT_BYTES & ~7) * TILE_ROWS, 4 * tile + lane);
    if ((UNIT_BYTES & 2) != 0)
        unit_ends[unit] = load_float16_t(tiles + (UNIT_BYTES & ~3) * TILE_ROWS, 8 * tile + lane);
}

uint whole_word(Unit unit, uint index)
{
    return 4 * index + 2 == UNIT_BYTES ? float16BitsToUint16(unit_ends[unit])
                                       : unit_words[unit][index];
}

uint byte_at(Unit unit, uint at)
{
    return whole_word(unit, at / 4) >> at % 4 * 8 & 0xff;
}

uint short_at(Unit unit, uint at)
{
    return whole_word(unit, at / 4) >> at % 4 * 8 & 0xffff;
}

float half_at(Unit unit, uint at)
{
    return unpackHalf2x16(whole_word(unit, at / 4))[at / 2 % 2];
}

uint word_at(Unit unit, uint at)
{
    uint low = whole_word(unit, at / 4) >> at % 4 * 8;
    return at % 4 == 0
               ? low
               : low | whole_word(unit, min(at / 4 + 1, UNIT_WORDS - 1)) << (32 - at % 4 * 8);
}

#version 460
// Products of every block format on the vector units, in packed f16: half an instruction for each
// weight and column, after one or two to decode the weight. Runs of 64 inputs are summed in f16,
// and the runs in f32.
#include "shaders/common.glsl"
BLOCKS_CONSTANTS(CONSTANT)
const uint UNITS_HELD = DEPTH * OWN_ROWS;
#include "shaders/formats.glsl"
#include "shaders/product.glsl"

const uint BLOCK_INPUTS = UNIT_INPUTS, BLOCK_BYTES = TILE_ROWS * UNIT_BYTES;
const uint RECORD = RECORD_BYTES(PRODUCT_F16, 0);

// A thread that takes a part of a unit loads it only once it has branched to that part's code.
uint64_t held_tiles;
uint held_rows[UNITS_HELD], held_units;

void load_block(uint slot, uint64_t tiles, uint row, uint block, uint units)
{
    held_tiles = tiles;
    held_rows[slot] = row;
    held_units = units;
    if (PARTS == 1)
        load_unit(slot, tiles, row, block, units);
}

#include "shaders/vector.glsl"

f16vec2 runs[OWN_COLUMNS][OWN_ROWS];

// Column by column within 64 bytes of activations, as in ternary.comp.
void add_chunk(uint first_slot, uint unit, uint chunk, bool past)
{
    Eight weights[OWN_ROWS][4];
    UNROLLED(r, OWN_ROWS)
        UNROLLED(n, 4) weights[r][n] = decode(first_slot + r, 4 * chunk + n);
    UNROLLED(c, OWN_COLUMNS) {
        uint64_t record = UNIT_INPUTS == 64 ? record_of(unit / 2, c) + unit % 2 * 128
                                            : record_of(unit * (UNIT_INPUTS / 128) + chunk / 4, c);
        if (chunk % 2 == 0)
            UNROLLED(r, OWN_ROWS) runs[c][r] = f16vec2(0);
        precise f16vec2 sums[OWN_ROWS];
        UNROLLED(n, 4) {
            uvec4 activations = load_uvec4(record, chunk % 4 * 4 + n);
            if (8 * n % SCALE_RUN == 0)
                UNROLLED(r, OWN_ROWS) sums[r] = SCALE_APART ? f16vec2(0) : runs[c][r];
            UNROLLED(i, 4)
                UNROLLED(r, OWN_ROWS)
                    sums[r] = fma(unpackFloat2x16(weights[r][n].pairs[i]),
                                  unpackFloat2x16(activations[i]), sums[r]);
            if (8 * (n + 1) % SCALE_RUN == 0)
                UNROLLED(r, OWN_ROWS) {
                    precise f16vec2 run =
                        SCALE_APART ? fma(sums[r], f16vec2(weights[r][n].scale), runs[c][r])
                                    : sums[r];
                    runs[c][r] = run;
                }
        }
        if (chunk % 2 == 1)
            UNROLLED(r, OWN_ROWS) {
                precise float sum = slice_sums[c][r] + float(runs[c][r].x) + float(runs[c][r].y);
                slice_sums[c][r] = past ? slice_sums[c][r] : sum;
            }
    }
}

void add_run(uint first_slot, uint unit, uint run, bool past)
{
    if (PARTS > 1)
        UNROLLED(r, OWN_ROWS)
            load_unit(first_slot + r, held_tiles, held_rows[first_slot + r], unit, held_units);
    UNROLLED(i, 2) add_chunk(first_slot, unit, 2 * run + i, past);
}

// Small matrices have too few units to keep a GPU busy. There each run of a unit is a part.
void add_block(uint first_slot, uint block, bool past)
{
    uint part = 0;
    UNROLLED(i, PARTS - 1) part += uint(block >= (i + 1) * held_units);
#define ADD_RUN(i)                                                                                 \
    if (i < UNIT_INPUTS / 64 && (PARTS == 1 || part == i))                                         \
    add_run(first_slot, block - part * held_units, i, past)
    EACH_OF_FOUR(ADD_RUN);
}

void main()
{
    if (!first_job())
        return;
    load_codebook(args.codebook);
    run_jobs();
}

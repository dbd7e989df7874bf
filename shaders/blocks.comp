#version 460
// Products of every block format on the vector units, in packed f16: half an instruction for each
// weight and column, after about two to decode the weight. Runs of 64 inputs are summed in f16, and
// the runs in f32.
#include "shaders/common.glsl"
BLOCKS_CONSTANTS(CONSTANT)
const uint UNITS_HELD = DEPTH * OWN_ROWS;
#include "shaders/formats.glsl"
#include "shaders/product.glsl"

const uint BLOCK_INPUTS = UNIT_INPUTS, BLOCK_BYTES = TILE_ROWS * UNIT_BYTES;
const uint RECORD = RECORD_BYTES(PRODUCT_F16, 0);
#define load_block load_unit
#include "shaders/vector.glsl"

// Column by column within 64 bytes of activations, as in ternary.comp.
void add_block(uint first_slot, uint block, bool past)
{
    precise f16vec2 runs[OWN_COLUMNS][OWN_ROWS];
    UNROLLED(chunk, UNIT_INPUTS / 32) {
        uvec4 weights[OWN_ROWS][4];
        UNROLLED(r, OWN_ROWS) UNROLLED(n, 4) weights[r][n] = decode_eight(first_slot + r, 4 * chunk + n);
        UNROLLED(c, OWN_COLUMNS) {
            uint64_t record = UNIT_INPUTS == 64 ? record_of(block / 2, c) + block % 2 * 128
                                                : record_of(block * (UNIT_INPUTS / 128) + chunk / 4, c);
            if (chunk % 2 == 0)
                UNROLLED(r, OWN_ROWS) runs[c][r] = f16vec2(0);
            UNROLLED(n, 4) {
                uvec4 activations = load_uvec4(record, chunk % 4 * 4 + n);
                UNROLLED(i, 4) UNROLLED(r, OWN_ROWS)
                    runs[c][r] = fma(unpackFloat2x16(weights[r][n][i]), unpackFloat2x16(activations[i]), runs[c][r]);
            }
            if (chunk % 2 == 1) UNROLLED(r, OWN_ROWS) {
                precise float sum = slice_sums[c][r] + float(runs[c][r].x) + float(runs[c][r].y);
                slice_sums[c][r] = past ? slice_sums[c][r] : sum;
            }
        }
    }
}

void main()
{
    if (!first_job())
        return;
    load_codebook(args.codebook);
    run_jobs();
}

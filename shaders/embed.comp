#version 460
// Starts each row's residual stream from the embedding table. A thread decodes four values, and a
// workgroup holds whole blocks of the rotation. SCALES is 0 where the table is not ternary.
#include "shaders/common.glsl"
EMBED_CONSTANTS(CONSTANT)
ARGUMENTS(embed_arguments)
const uint UNITS_HELD = 1;
#include "shaders/formats.glsl"
#include "shaders/hadamard.glsl"
#include "shaders/trits.glsl"

vec4 table_quad(uint token, uint quad)
{
    uint per_block = SCALES != 0 ? TILE_INPUTS / 4 : UNIT_INPUTS / 4,
         blocks = DIVIDE_UP(args.width / 4, per_block);
    uint strip_bytes =
        blocks * (SCALES != 0 ? TILE_BYTES(PACKING, SCALES) : TILE_ROWS * UNIT_BYTES);
    uint64_t tiles = args.table + uint64_t(token / TILE_ROWS) * strip_bytes;
    if (SCALES != 0) {
        Trits trits = load_trits(tiles, token % TILE_ROWS, quad / per_block, blocks);
        return (vec4(unpack8(quad_codes(trits, quad % 32))) - 1) * quad_scale(trits, quad % 32);
    }
    load_unit(0, tiles, token % TILE_ROWS, quad / per_block, blocks);
    // Decoders want constant offsets, so each place in a unit has a branch of its own.
    vec4 values = vec4(0);
    UNROLLED(n, UNIT_INPUTS / 8)
        if (quad % per_block / 2 == n) {
            uvec4 pairs = decode_eight(0, n);
            uvec2 own = quad % 2 == 0 ? pairs.xy : pairs.zw;
            values = vec4(unpackHalf2x16(own.x), unpackHalf2x16(own.y)).xzyw;
        }
    return values;
}

void main()
{
    uint row = gl_WorkGroupID.y, last = args.width / 4 - 1;
    if (is_idle(args.counts, row))
        return;
    // A table too large for one bank has a launch for each.
    uint token = load_step_row(args.rows, row).token - args.first_token;
    if (token >= args.tokens)
        return;
    load_codebook(args.codebook);
    vec4 values[OWN_QUADS];
    UNROLLED(i, OWN_QUADS) values[i] = table_quad(token, min(own_quad(i), last));
    if (HADAMARD != 0)
        hadamard(values);
    UNROLLED(i, OWN_QUADS)
        if (own_quad(i) <= last)
            ITEM(vec4, row_address(args.residual, row, args.width), own_quad(i)) =
                HADAMARD != 0 ? values[i] * load_vec4(args.signs, own_quad(i)) : values[i];
}

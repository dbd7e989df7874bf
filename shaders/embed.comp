#version 460
// Starts each row's residual stream from the embedding table. A thread decodes four values, and a
// workgroup holds whole blocks of the rotation. SCALES is 0 where the table is not ternary.
#include "shaders/common.glsl"
EMBED_CONSTANTS(CONSTANT)
ARGUMENTS(embed_arguments)
#include "shaders/formats.glsl"
#include "shaders/hadamard.glsl"
#include "shaders/trits.glsl"

vec4 table_quad(uint token, uint quad)
{
    if (SCALES == 0)
        return decode_eight(args.table + uint64_t(token) * args.row_bytes, quad / 2)[quad % 2];
    uint blocks = DIVIDE_UP(args.width, TILE_INPUTS);
    Trits trits = load_trits(tile_row_address(args.table, token, blocks), token % TILE_ROWS,
                             quad / 32, blocks);
    return (vec4(unpack8(quad_codes(trits, quad % 32))) - 1) * quad_scale(trits, quad % 32);
}

void main()
{
    uint row = gl_WorkGroupID.y, last = args.width / 4 - 1;
    if (is_idle(args.counts, row))
        return;
    vec4 values[OWN_QUADS];
    UNROLLED(i, OWN_QUADS)
        values[i] = table_quad(load_step_row(args.rows, row).token, min(own_quad(i), last));
    if (HADAMARD != 0)
        hadamard(values);
    UNROLLED(i, OWN_QUADS) if (own_quad(i) <= last)
        ITEM(vec4, row_address(args.residual, row, args.width), own_quad(i)) =
            HADAMARD != 0 ? values[i] * load_vec4(args.signs, own_quad(i)) : values[i];
}

#version 460
// Products for every format in formats.glsl, on f32 activations. A subgroup owns its rows and
// columns, and its lanes take eight inputs each in turn, so the order of sums is the same at every
// width.
#include "shaders/common.glsl"
DENSE_CONSTANTS(CONSTANT)
#include "shaders/formats.glsl"
#include "shaders/product.glsl"

// Narrow products wait on memory, so they ask for several turns' weights at once.
const uint DEPTH = OWN_ROWS * OWN_COLUMNS <= 4 ? 4 : 1;

void main()
{
    if (group_is_idle())
        return;
    uint first_row = group_first_row() + gl_SubgroupID * OWN_ROWS, eights = args.inputs / 8;
    precise float sums[OWN_COLUMNS][OWN_ROWS];
    UNROLLED(c, OWN_COLUMNS) UNROLLED(r, OWN_ROWS) sums[c][r] = 0;

    [[dont_unroll]] for (uint first = gl_SubgroupInvocationID; first < eights; first += DEPTH * SUBGROUP) {
        mat2x4 weights[DEPTH][OWN_ROWS];
        UNROLLED(d, DEPTH) UNROLLED(r, OWN_ROWS) weights[d][r] = decode_eight(
            args.weights + uint64_t(min(first_row + r, args.outputs - 1)) * args.row_bytes,
            min(first + d * SUBGROUP, eights - 1));
        UNROLLED(d, DEPTH) UNROLLED(c, OWN_COLUMNS) {
            uint index = first + d * SUBGROUP;
            uint64_t column = row_address(args.feed, group_first_column() + c, args.inputs);
            UNROLLED(part, 2) {
                vec4 x = load_vec4(column, 2 * min(index, eights - 1) + part);
                x = d == 0 || index < eights ? x : vec4(0);
                UNROLLED(r, OWN_ROWS) UNROLLED(e, 4)
                    sums[c][r] = fma(weights[d][r][part][e], x[e], sums[c][r]);
            }
        }
    }
    UNROLLED(c, OWN_COLUMNS) UNROLLED(r, OWN_ROWS) {
        float sum = lanes_sum(sums[c][r], SUBGROUP);
        if (subgroupElect())
            store_result(first_row + r, group_first_column() + c, sum);
    }
}

#version 460
// Small float matrices, such as routers and gates, in full f32. A workgroup takes a few rows and
// columns, and its threads take eight inputs each in turn. Only THREADS affects the order of sums.
// With NORMED the feed is the residual stream itself, which spares a router the wait for the norm.
#include "shaders/common.glsl"
DENSE_CONSTANTS(CONSTANT)
#include "shaders/product.glsl"

const uint F32 = 0, BF16 = 30, SUBGROUPS = GREATER(THREADS / SUBGROUP, 1);
// Narrow products wait on memory, so they ask for several turns' weights at once.
const uint DEPTH = ROWS * COLUMNS <= 4 ? LESSER(DIVIDE_UP(INPUTS / 8, THREADS), 6) : 1;

const uint SUMS = ROWS + NORMED; // for each column; the last may be of the inputs' squares

shared float parts[COLUMNS * SUMS][SUBGROUPS];

vec4 widened(uvec2 words)
{
    return FORMAT == BF16 ? uintBitsToFloat(words.xxyy << uvec4(16, 0, 16, 0) & 0xffff0000u)
                          : vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
}

mat2x4 load_eight(uint row, uint index)
{
    uint at = min(group_first_row() + row, args.outputs - 1) * (INPUTS / 8) + index;
    if (FORMAT == F32)
        return mat2x4(load_vec4(args.weights, 2 * at), load_vec4(args.weights, 2 * at + 1));
    uvec4 words = load_uvec4(args.weights, at);
    return mat2x4(widened(words.xy), widened(words.zw));
}

void main()
{
    if (!first_job())
        return;
    const uint EIGHTS = INPUTS / 8;
    precise float sums[COLUMNS][SUMS];
    UNROLLED(c, COLUMNS)
        UNROLLED(r, SUMS) sums[c][r] = 0;
    [[dont_unroll]] for (uint first = thread_index(); first < EIGHTS; first += DEPTH * THREADS) {
        mat2x4 weights[DEPTH][ROWS];
        UNROLLED(d, DEPTH)
            UNROLLED(r, ROWS) weights[d][r] = load_eight(r, min(first + d * THREADS, EIGHTS - 1));
        UNROLLED(d, DEPTH)
            UNROLLED(c, COLUMNS)
                UNROLLED(part, 2) {
                    uint index = first + d * THREADS;
                    uint quad = 2 * min(index, EIGHTS - 1) + part,
                         column = min(feed_column(c), args.columns - 1);
                    vec4 x = load_vec4(row_address(args.feed, column, INPUTS), quad);
                    x = d == 0 || index < EIGHTS ? x : vec4(0);
                    if (NORMED != 0) {
                        UNROLLED(e, 4) sums[c][SUMS - 1] = fma(x[e], x[e], sums[c][SUMS - 1]);
                        x *= load_vec4(args.norm, quad);
                    }
                    UNROLLED(r, ROWS)
                        UNROLLED(e, 4) sums[c][r] = fma(weights[d][r][part][e], x[e], sums[c][r]);
                }
    }
    UNROLLED(c, COLUMNS)
        UNROLLED(r, SUMS) {
            float sum = lanes_sum(sums[c][r], SUBGROUP);
            if (subgroupElect())
                parts[c * SUMS + r][gl_SubgroupID] = sum;
        }
    barrier();
    for (uint i = thread_index(); i < COLUMNS * ROWS; i += THREADS) {
        uint first = i / ROWS * SUMS;
        precise vec2 sum = vec2(0);
        UNROLLED(s, SUBGROUPS) sum += vec2(parts[first + i % ROWS][s], parts[first + SUMS - 1][s]);
        store_result(i % ROWS, i / ROWS,
                     NORMED != 0 ? sum.x * inversesqrt(sum.y / INPUTS + args.epsilon) : sum.x);
    }
}

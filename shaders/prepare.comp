#version 460
// Everything between two products, in one launch: the norm or the end of a mixer, then signs,
// Hadamard transform and quantisation. A thread holds four inputs of one column, and a workgroup
// holds whole blocks of the rotation. Threads past the last input hold zeros, which pad the feed.
#include "shaders/common.glsl"
PREPARE_CONSTANTS(CONSTANT)
ARGUMENTS(prepare_arguments)
#include "shaders/activation.glsl"
#include "shaders/cluster.glsl"
#include "shaders/hadamard.glsl"
#include "shaders/softmax.glsl"

const uint QUADS = INPUTS / 4, HEAD_QUADS = HEAD / 4, HEADS = GREATER(INPUTS / HEAD, 1);

vec4 value_quad(uint row, uint quad)
{
    return load_vec4(row_address(args.values, row, args.value_stride), quad);
}

vec4 gate_quad(uint row, uint quad)
{
    return load_vec4(row_address(args.gates, row, args.gate_stride), quad);
}

// After an op with experts, their results have yet to be added. The sum goes to the other residual
// buffer, since other workgroups still read this one.
vec4 residual_quad(uint row, uint quad)
{
    precise vec4 added = vec4(0);
    UNROLLED(k, CHOICES) {
        uvec2 choice = load_uvec2(args.choices, row * CHOICES + k);
        added = fma(load_vec4(row_address(args.expert_results, choice.x, INPUTS), quad),
                    vec4(uintBitsToFloat(choice.y)), added);
    }
    precise vec4 x = CHOICES == 0 ? value_quad(row, quad) : value_quad(row, quad) + added;
    return x;
}

vec4 weighted(uint row, uint quad)
{
    vec4 x = residual_quad(row, quad);
    if (CHOICES != 0 && SOURCE == SOURCE_NORM)
        ITEM(vec4, row_address(args.next_residual, row, INPUTS), quad) = x;
    precise vec4 values = x * load_vec4(args.weights, quad);
    return values;
}

// Each workgroup sums the whole row again, which is cheaper than a barrier between launches.
float norm_factor(uint row)
{
    precise vec4 squares = vec4(0);
    UNROLLED(turn, DIVIDE_UP(QUADS, THREADS)) {
        uint quad = turn * THREADS + thread_index();
        vec4 x = residual_quad(row, min(quad, QUADS - 1));
        squares = quad < QUADS ? fma(x, x, squares) : squares;
    }
    return inversesqrt(cluster_sum(total(squares), THREADS) / INPUTS + args.epsilon);
}

vec4 activated_quad(uint row, uint quad)
{
    vec4 gate = gate_quad(row, quad), values = value_quad(row, quad);
    UNROLLED(i, 4) values[i] = activated(gate[i], values[i], args.limit);
    return values;
}

vec4 attended(uint row, uint quad)
{
    step_row own = load_step_row(args.rows, row);
    uint head = quad / HEAD_QUADS;
    vec4 gate = SOURCE == SOURCE_ATTENTION
                    ? vec4(1)
                    : logistic(gate_quad(row, quad + (head + 1) * HEAD_QUADS));
    vec2 statistics = SINKS != 0 ? vec2(load_float(args.sinks, head) * LOG2_E, 1) : NO_KEYS;
    precise vec4 values = vec4(0);
    for (uint first = 0; first < own.partials; first += 4) {
        vec2 other_statistics[4];
        vec4 others[4];
        UNROLLED(i, 4) {
            uint partial = own.first_partial + min(first + i, own.partials - 1);
            other_statistics[i] = load_vec2(args.weights, partial * HEADS + head);
            others[i] = value_quad(partial, quad);
        }
        UNROLLED(i, 4)
            if (first + i < own.partials) {
                vec2 factors = merge_statistics(statistics, other_statistics[i]);
                values = vec4(merge_values(values.xy, others[i].xy, factors),
                              merge_values(values.zw, others[i].zw, factors));
            }
    }
    values = values / statistics.y * gate;
    return values;
}

vec4 gated_head(uint row, uint quad)
{
    uint place = quad / HEAD_QUADS, per_key = HEADS / args.key_heads;
    uint source =
        (place % per_key * args.key_heads + place / per_key) * HEAD_QUADS + quad % HEAD_QUADS;
    vec4 gate = gate_quad(row, source), weights = load_vec4(args.weights, quad % HEAD_QUADS);
    precise vec4 values = value_quad(row, source);
    values *= inversesqrt(cluster_sum(total(values * values), HEAD_QUADS) / HEAD + args.epsilon);
    values = values * weights * (gate * logistic(gate));
    return values;
}

bool in_feed(uint quad)
{
    return quad < DIVIDE_UP(INPUTS, TILE_INPUTS) * 32;
}

uint64_t record_of(uint column, uint quad)
{
    return args.feed + (quad / 32 * args.columns + column) * RECORD_BYTES(PRODUCT, GROUP);
}

void quantise(vec4 values, uint column, uint quad)
{
    float top = PRODUCT == PRODUCT_SAD ? SAD_LEVELS : 127;
    // max() drops a NaN, and rounding would hide it from the sampler's check.
    vec4 sizes = mix(abs(values), vec4(uintBitsToFloat(0x7f800000u)), isnan(values));
    float largest = cluster_max(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)), GROUP / 4);
    precise vec4 levels = roundEven(values * (largest > 1e-30 ? top / largest : 0));
    float sum = PRODUCT == PRODUCT_SAD ? 0 : cluster_sum(total(levels), GROUP / 4);
    if (!in_feed(quad))
        return;

    uint64_t record = record_of(column, quad);
    precise vec2 header = vec2(largest / top, -sum);
    if (PRODUCT == PRODUCT_HALF) {
        levels *= float(64 >> (quad % 4 * 2));
        ITEM(uvec2, record, quad % 32) = uvec2(packHalf2x16(levels.xz), packHalf2x16(levels.yw));
        header *= vec2(1 << 18, 1.0 / (1 << 18));
    } else {
        ivec4 bytes = (ivec4(levels) + (PRODUCT == PRODUCT_SAD ? SAD_BIAS : 0)) & 0xff;
        ITEM(uint, record, quad % 32) = bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
    }
    if (quad % (GROUP / 4) == 0)
        ITEM(uvec2, record + RECORD_VALUE_BYTES(PRODUCT), quad % 32 / (GROUP / 4)) =
            uvec2(floatBitsToUint(header.x),
                  PRODUCT == PRODUCT_HALF ? floatBitsToUint(header.y) : int(header.y));
}

vec4 source_quad(uint row, uint quad)
{
    vec4 signs = HADAMARD == 0 ? vec4(1) : load_vec4(args.signs, quad);
    precise vec4 values = SOURCE <= SOURCE_OUTPUT_NORM  ? weighted(row, quad)
                          : SOURCE == SOURCE_ACTIVATION ? activated_quad(row, quad)
                          : SOURCE == SOURCE_DELTA_NET  ? gated_head(row, quad)
                                                        : attended(row, quad);
    return values * signs;
}

void main()
{
    uint column = gl_WorkGroupID.y;
    if (is_idle(args.live, column))
        return;
    uint row = SOURCE == SOURCE_OUTPUT_NORM ? load_uint(args.output_rows, column) : column;
    precise vec4 values[OWN_QUADS];
    UNROLLED(i, OWN_QUADS) {
        values[i] = source_quad(row, min(own_quad(i), QUADS - 1));
        values[i] = own_quad(i) < QUADS ? values[i] : vec4(0);
    }
    if (SOURCE <= SOURCE_OUTPUT_NORM) {
        float factor = norm_factor(row);
        UNROLLED(i, OWN_QUADS) values[i] *= factor;
    }
    if (HADAMARD != 0)
        hadamard(values);
    UNROLLED(i, OWN_QUADS) {
        uint quad = own_quad(i);
        if (PRODUCT != PRODUCT_FLOAT && PRODUCT != PRODUCT_F16)
            quantise(values[i], column, quad);
        else if (PRODUCT == PRODUCT_F16 && in_feed(quad))
            ITEM(uvec2, record_of(column, quad), quad % 32) =
                uvec2(pack_finite(values[i].xz), pack_finite(values[i].yw));
        else if (PRODUCT == PRODUCT_FLOAT && quad < QUADS)
            ITEM(vec4, row_address(args.feed, column, INPUTS), quad) = values[i];
    }
}

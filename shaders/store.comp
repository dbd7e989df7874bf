#version 460
// Norms and turns queries and keys, and puts keys and values in their pages. A workgroup takes one
// head of one row (queries, then keys, then values), and a thread two neighbouring dimensions.
#include "shaders/common.glsl"
STORE_CONSTANTS(CONSTANT)
ARGUMENTS(store_arguments)
#include "shaders/cluster.glsl"
#include "shaders/pages.glsl"

shared float unturned[2 * THREADS];

float turned(uint dimension, uint position)
{
    if (dimension >= 2 * args.pairs)
        return unturned[dimension];
    bool second = args.adjacent != 0 ? dimension % 2 != 0 : dimension >= args.pairs;
    uint pair = args.adjacent != 0 ? dimension / 2 : dimension % args.pairs;
    uint apart = args.adjacent != 0 ? 1 : args.pairs;
    // The product wraps at a whole turn, which keeps the angle precise at any position.
    float angle =
        float(int(position * load_uint(args.turns, pair))) * (6.28318530718 / 4294967296.0);
    float partner = second ? unturned[dimension - apart] : -unturned[dimension + apart];
    return (unturned[dimension] * cos(angle) + partner * sin(angle)) * args.magnitude;
}

// Each workgroup sums all heads again, where the norm spans them.
vec2 normed(vec2 values, uint index, uint head, bool is_query)
{
    uint pair = min(thread_index(), HEAD / 2 - 1), count = 1;
    float squares = dot(values, values);
    if (NORMED == NORM_WHOLE) {
        uint first = is_query ? 0 : args.heads;
        count = is_query ? args.heads : args.kv_heads;
        pair += (head - first) * (HEAD / 2);
        squares = 0;
        for (uint quad = thread_index(); quad < count * (HEAD / 4); quad += THREADS) {
            vec4 x = load_vec4(row_address(args.projected, index, args.stride),
                               first * (HEAD / 4) + quad);
            squares += dot(x, x);
        }
    }
    vec2 weights = load_vec2(is_query ? args.query_norm : args.key_norm, pair);
    return values * weights *
           inversesqrt(cluster_sum(squares, THREADS) / (count * HEAD) + args.epsilon);
}

void main()
{
    uint index = gl_WorkGroupID.y, head = gl_WorkGroupID.x, pair = thread_index();
    if (is_idle(args.counts, index))
        return;
    step_row row = load_step_row(args.rows, index);
    bool is_query = head < args.heads, is_value = head >= args.heads + args.kv_heads;
    bool inside = pair < HEAD / 2;
    uint source = head + (args.gated != 0 ? min(head, args.heads) : 0);
    vec2 values = vec2(0);
    if (inside)
        values =
            load_vec2(row_address(args.projected, index, args.stride), source * (HEAD / 2) + pair);

    if (!is_value) {
        if (NORMED != NORM_NONE)
            values = normed(values, index, head, is_query);
        UNROLLED(i, 2) unturned[2 * pair + i] = values[i];
        barrier();
        values = vec2(turned(2 * pair, row.position), turned(2 * pair + 1, row.position));
    }
    if (!inside)
        return;

    if (is_query) {
        values *= LOG2_E * inversesqrt(float(HEAD));
        if (HALF != 0)
            ITEM(uint, query_address(index, head), pair) = pack_finite(values);
        else
            ITEM(vec2, query_address(index, head), pair) = values;
        return;
    }
    uint64_t page = head_page(row, row.position / PAGE_TOKENS, (head - args.heads) % args.kv_heads);
    uint key = row.position % PAGE_TOKENS;
    if (is_value)
        ITEM(uint, page + KEY_BYTES, (key / 4 * (HEAD / 2) + pair) * 4 + key % 4) =
            pack_finite(values);
    else
        ITEM(uint, page, (pair / 4 * PAGE_TOKENS + key) * 4 + pair % 4) = pack_finite(values);
}

#version 460
// Attention of HEADS query heads (of one KV head) and ROWS rows (of one run) over stored pages, so
// that each key and value is read once for all of them. For scores a thread takes one key, and for
// values two dimensions. With HALF both use packed f16, in short runs that are added up in f32.
//
// Order. Partial result p covers pages p, p + spread, and so on, and the partial results are merged
// in turn. With SPLIT each has a workgroup of its own and prepare.comp merges them; without, one
// workgroup computes and merges them all. The bytes are the same either way.
#include "shaders/common.glsl"
ATTEND_CONSTANTS(CONSTANT)
ARGUMENTS(attend_arguments)
#include "shaders/pages.glsl"
#include "shaders/softmax.glsl"

const uint QUERIES = HEADS * ROWS, PAIRS = HEAD / 2, SUBGROUPS = PAGE_TOKENS / SUBGROUP;
// Small heads leave threads over, which form teams that share out the queries.
const uint TEAMS = LESSER(PAGE_TOKENS / PAIRS, QUERIES), OWN = DIVIDE_UP(QUERIES, TEAMS);
// Loads that are in flight together. They divide a head and a page.
const uint KEY_DEPTH = HEAD % 64 == 0 && QUERIES <= 8 ? 8 : HEAD % 16 == 0 ? 2 : 1, VALUE_DEPTH = 8;
// Keeps an f16 run of values from overflowing.
const float HALF_HEADROOM = 4 * VALUE_DEPTH;

shared float peaks[QUERIES][SUBGROUPS], masses[QUERIES][SUBGROUPS];
shared uvec4 terms[QUERIES][HALF != 0 ? PAGE_TOKENS / 8 : PAGE_TOKENS / 4];
shared vec2 statistics[QUERIES], factors[QUERIES];

step_row first_row;
uint first_index, first_head, row_count, kv_head;
vec2 sums[OWN];

// Rows past the run's end repeat its last one.
uint row_of(uint query)
{
    return min(query / HEADS, row_count - 1);
}

uint own_query(uint i)
{
    return TEAMS == 1 ? i : min(min(cluster_index(PAIRS), TEAMS - 1) * OWN + i, QUERIES - 1);
}

float add_score(float score, uint64_t query, uint first, uvec4 keys[KEY_DEPTH])
{
    precise float sum = score;
    precise f16vec2 run = f16vec2(0);
    UNROLLED(d, KEY_DEPTH) {
        if (HALF != 0) {
            uvec4 q = load_uvec4(query, first + d);
            UNROLLED(i, 4) run = fma(unpackFloat2x16(q[i]), unpackFloat2x16(keys[d][i]), run);
            if (d % 2 == 1 || KEY_DEPTH == 1) {
                sum = sum + float(run.x) + float(run.y);
                run = f16vec2(0);
            }
        } else
            UNROLLED(part, 2) {
                vec4 q = load_vec4(query, 2 * (first + d) + part);
                vec4 k =
                    vec4(unpackHalf2x16(keys[d][2 * part]), unpackHalf2x16(keys[d][2 * part + 1]));
                UNROLLED(i, 4) sum = fma(q[i], k[i], sum);
            }
    }
    return sum;
}

// Leaves exp2(score - largest so far) in `terms`, and in factors[].x what earlier sums must shrink
// by.
void weigh_keys(uint64_t page, uint first_position)
{
    uint key = thread_index();
    float scores[QUERIES];
    UNROLLED(q, QUERIES) scores[q] = 0;
    if (first_position + key < first_row.position + row_count) {
        [[dont_unroll]] for (uint first = 0; first < HEAD / 8; first += KEY_DEPTH) {
            uvec4 keys[KEY_DEPTH];
            UNROLLED(d, KEY_DEPTH) keys[d] = load_uvec4(page, (first + d) * PAGE_TOKENS + key);
            UNROLLED(q, QUERIES)
                scores[q] = add_score(
                    scores[q], query_address(first_index + row_of(q), first_head + q % HEADS),
                    first, keys);
        }
    }
    UNROLLED(q, QUERIES) {
        // A key in the future is a very long way back.
        bool visible = first_row.position + row_of(q) - (first_position + key) < args.window;
        scores[q] = visible ? scores[q] : 2 * NO_KEYS.x;
        float peak = subgroupMax(scores[q]);
        if (subgroupElect())
            peaks[q][gl_SubgroupID] = peak;
    }
    barrier();
    UNROLLED(q, QUERIES) {
        float largest = statistics[q].x;
        UNROLLED(s, SUBGROUPS) largest = max(largest, peaks[q][s]);
        precise float term = exp2(scores[q] - largest);
        float mass = lanes_sum(term, SUBGROUP);
        if (subgroupElect())
            masses[q][gl_SubgroupID] = mass;
        if (HALF != 0) {
            uint two = packHalf2x16(vec2(term, subgroupShuffleXor(term, 1)) / HALF_HEADROOM);
            if (key % 2 == 0)
                terms[q][key / 8][key / 2 % 4] = two;
        } else {
            terms[q][key / 4][key % 4] = floatBitsToUint(term);
        }
    }
    barrier();
    if (key < QUERIES) {
        precise vec2 fresh = vec2(statistics[key].x, 0);
        UNROLLED(s, SUBGROUPS) fresh = vec2(max(fresh.x, peaks[key][s]), fresh.y + masses[key][s]);
        factors[key] = merge_statistics(statistics[key], fresh);
    }
    barrier();
}

vec2 add_values(vec2 before, uint query, uint first, uvec4 values[VALUE_DEPTH])
{
    precise vec2 sum = before;
    precise f16vec2 run = f16vec2(0);
    UNROLLED(d, VALUE_DEPTH)
        UNROLLED(i, 4) {
            if (HALF != 0) {
                float16_t term =
                    unpackFloat2x16(terms[query][first / 2 + d / 2][d % 2 * 2 + i / 2])[i % 2];
                run = fma(f16vec2(term), unpackFloat2x16(values[d][i]), run);
            } else {
                sum = fma(uintBitsToFloat(terms[query][first + d][i]).xx,
                          unpackHalf2x16(values[d][i]), sum);
            }
        }
    if (HALF != 0)
        sum = fma(vec2(run), vec2(HALF_HEADROOM), sum);
    return sum;
}

void sum_values(uint64_t page, uint first_position)
{
    uint pair = thread_index() % PAIRS;
    uint keys = min(first_row.position + row_count - first_position, PAGE_TOKENS);
    UNROLLED(i, OWN) {
        precise vec2 shrunk = sums[i] * factors[own_query(i)].x;
        sums[i] = shrunk;
    }
    [[dont_unroll]] for (uint first = 0; 4 * first < keys; first += VALUE_DEPTH) {
        uvec4 values[VALUE_DEPTH];
        UNROLLED(d, VALUE_DEPTH)
            values[d] = load_uvec4(page + KEY_BYTES, (first + d) * PAIRS + pair);
        // What lies past the last key is stale, and even zero times a NaN would spoil the sum.
        if (4 * (first + VALUE_DEPTH) > keys)
            UNROLLED(d, VALUE_DEPTH)
                UNROLLED(i, 4) values[d][i] = 4 * (first + d) + i < keys ? values[d][i] : 0;
        UNROLLED(i, OWN) sums[i] = add_values(sums[i], own_query(i), first, values);
    }
}

// The place of a query's result among all heads of all partial results.
uint result_index(uint query, uint partial)
{
    return (first_row.first_partial + partial + query / HEADS) * args.heads + first_head +
           query % HEADS;
}

// Writes the finished partial result, or merges it into what this workgroup wrote before.
void emit(uint partial, inout vec2 merged)
{
    uint thread = thread_index(), place = SPLIT != 0 ? partial : 0;
    barrier();
    if (thread < row_count * HEADS) {
        factors[thread] = merge_statistics(merged, statistics[thread]);
        ITEM(vec2, args.statistics, result_index(thread, place)) = merged;
    }
    barrier();
    UNROLLED(i, OWN) {
        uint query = cluster_index(PAIRS) * OWN + i;
        if (query >= row_count * HEADS)
            break;
        uint64_t result = row_address(args.partials, result_index(query, place), HEAD);
        vec2 before = SPLIT != 0 || partial == 0 ? vec2(0) : ITEM(vec2, result, thread % PAIRS);
        ITEM(vec2, result, thread % PAIRS) = merge_values(before, sums[i], factors[query]);
    }
}

void main()
{
    // In a narrow step every row is split, and no list need be read. Elsewhere late rows start
    // first, since they have the most keys.
    first_index = gl_WorkGroupID.y;
    if (SPLIT == SPLIT_ALL) {
        if (is_idle(args.counts, first_index))
            return;
    } else {
        step_counts counts = load_step_counts(args.counts, 0);
        if (first_index >= (SPLIT != 0 ? counts.split_rows : counts.rows))
            return;
        first_index =
            SPLIT != 0 ? load_uint(args.split_rows, first_index) : counts.rows - 1 - first_index;
    }
    first_row = load_step_row(args.rows, first_index);
    if (first_row.split != min(SPLIT, 1) || first_row.index_in_run % ROWS != 0)
        return;
    row_count = ROWS == 1 ? 1 : min(ROWS, first_row.rows_after + 1);
    first_head = gl_WorkGroupID.x * HEADS;
    kv_head = first_head / (args.heads / args.kv_heads);

    uint pages = DIVIDE_UP(first_row.position + row_count, PAGE_TOKENS);
    uint first_page =
        (first_row.position + 1 - min(args.window, first_row.position + 1)) / PAGE_TOKENS;
    uint end = min(SPLIT != 0 ? gl_WorkGroupID.z + 1 : args.spread, pages);
    vec2 merged = NO_KEYS;
    [[dont_unroll]] for (uint partial = gl_WorkGroupID.z; partial < end; partial++) {
        if (thread_index() < QUERIES)
            statistics[thread_index()] = NO_KEYS;
        UNROLLED(i, OWN) sums[i] = vec2(0);
        [[dont_unroll]] for (uint index = partial + DIVIDE_UP(max(first_page, partial) - partial,
                                                              args.spread) *
                                                        args.spread;
                             index < pages; index += args.spread) {
            uint64_t page = head_page(first_row, index, kv_head);
            weigh_keys(page, index * PAGE_TOKENS);
            sum_values(page, index * PAGE_TOKENS);
        }
        emit(partial, merged);
    }
}

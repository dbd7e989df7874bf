#version 460
// Draws one token, in one workgroup, without sorting. Each filter only raises a floor under the
// logits. The floors of top-k and top-p are found a byte at a time, from histograms of counts or of
// fixed-point mass, so the result does not depend on the order of threads. Only chunks whose peak
// reaches the floor are read.
#include "shaders/common.glsl"
#include "shaders/sample.glsl"

shared uint histogram[256], chunks[CHUNKS], chunk_count;
shared uint found_byte, found_rest, best_rank, best_token;
#include "shaders/cluster.glsl"

draw_record draw;
float largest;

float peak_of(uint chunk)
{
    return load_float(args.peaks, gl_WorkGroupID.y * CHUNKS + chunk);
}

void list_chunks(uint lowest)
{
    barrier();
    if (thread_index() == 0)
        chunk_count = 0;
    barrier();
    for (uint chunk = thread_index(); chunk < CHUNKS; chunk += THREADS)
        if (rank_of(peak_of(chunk)) >= lowest)
            chunks[atomicAdd(chunk_count, 1)] = chunk;
    barrier();
}

// Runs `body` with `token` and `logit` for each listed logit whose rank is `lowest` or more.
#define FOR_EACH_KEPT(lowest, body)                                                                \
    for (uint item = thread_index(); item < chunk_count * CHUNK_QUADS; item += THREADS) {          \
        uint quad = chunks[item / CHUNK_QUADS] * CHUNK_QUADS + item % CHUNK_QUADS;                 \
        vec4 logits = logit_quad(quad);                                                            \
        UNROLLED(e, 4)                                                                             \
            if (rank_of(logits[e]) >= (lowest)) {                                                  \
                uint token = 4 * quad + e;                                                         \
                float logit = logits[e];                                                           \
                body;                                                                              \
            }                                                                                      \
    }

void tally(float value, uint weight, uint prefix, int shift)
{
    uint rank = rank_of(value);
    if (weight != 0 && (rank ^ prefix) >> shift < 256)
        atomicAdd(histogram[rank >> shift & 255], weight);
}

// Walks the histogram from the top to the byte at which `wanted` is reached, or else to byte 0.
void find_byte(uint wanted)
{
    const uint OWN = 256 / SUBGROUP;
    uint top = 255 - gl_SubgroupInvocationID * OWN, own_sum = 0;
    UNROLLED(i, OWN) own_sum += histogram[top - i];
    uint above = subgroupExclusiveAdd(own_sum);
    UNROLLED(i, OWN) {
        uint through = above + histogram[top - i];
        if (above < wanted && (through >= wanted || top == i)) {
            found_byte = top - i;
            found_rest = wanted - above;
        }
        above = through;
    }
}

const uint COUNT_PEAKS = 0, COUNT_LOGITS = 1, WEIGH_LOGITS = 2;

// The highest floor, not below `lowest`, that keeps `wanted` in count or in mass times `unit`.
uint raise_floor(uint lowest, uint method, uint wanted, float unit)
{
    uint prefix = 0;
    [[dont_unroll]] for (int shift = 24; shift >= 0; shift -= 8) {
        if (thread_index() < 256)
            histogram[thread_index()] = 0;
        barrier();
        if (method == COUNT_PEAKS)
            for (uint chunk = thread_index(); chunk < CHUNKS; chunk += THREADS)
                tally(peak_of(chunk), 1, prefix, shift);
        else
            FOR_EACH_KEPT(
                lowest,
                tally(logit, method == COUNT_LOGITS ? 1 : uint(exp(logit - largest) * unit + 0.5),
                      prefix, shift))
        barrier();
        if (gl_SubgroupID == 0)
            find_byte(wanted);
        barrier();
        prefix |= found_byte << shift;
        wanted = found_rest;
    }
    return max(lowest, prefix);
}

// The mass of the kept logits, in units of 1 / unit. Uses best_rank as its counter.
uint kept_mass(uint lowest, float unit)
{
    uint mass = 0;
    FOR_EACH_KEPT(lowest, mass += uint(exp(logit - largest) * unit + 0.5))
    if (thread_index() == 0)
        best_rank = 0;
    barrier();
    atomicAdd(best_rank, mass);
    barrier();
    mass = best_rank;
    barrier();
    return mass;
}

uint filtered_floor()
{
    uint lowest = rank_of(-3.4e38);
    bool top_k = draw.top_k != 0 && draw.top_k < VOCABULARY;
    // The k highest peaks are k logits, so the last of them is a first floor.
    if (top_k)
        lowest = raise_floor(lowest, COUNT_PEAKS, draw.top_k, 0);
    list_chunks(lowest);
    if (top_k)
        lowest = raise_floor(lowest, COUNT_LOGITS, draw.top_k, 0);
    if (draw.top_p < 1) {
        // A coarse sum, which cannot overflow, picks the unit that fills 31 bits.
        const float COARSE = float((1u << 31) / VOCABULARY);
        float unit = 2147483648.0 * COARSE / (kept_mass(lowest, COARSE) + 0.5 * VOCABULARY);
        lowest = raise_floor(lowest, WEIGH_LOGITS,
                             max(uint(ceil(kept_mass(lowest, unit) * draw.top_p)), 1), unit);
    }
    return draw.min_p > 0 ? max(lowest, rank_of(largest + min(log(draw.min_p), 0))) : lowest;
}

uint draw_mix(uint bits)
{
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return bits ^ bits >> 16;
}

float noisy(float logit, uint token)
{
    float u = (float(draw_mix(draw_mix(token + 1) ^ draw.key) >> 9) + 0.5) / 8388608, rest = 1 - u;
    // A GPU's log is imprecise near 1, which is where the winners come from.
    float waited = rest < 0.03 ? rest * (1 + rest * (0.5 + rest * (1.0 / 3 + rest / 4))) : -log(u);
    return (logit - largest) / draw.temperature - log(waited);
}

void main()
{
    if (output_is_idle())
        return;
    draw = load_draw_record(args.draws, gl_WorkGroupID.y);
    largest = -INFINITY;
    for (uint chunk = thread_index(); chunk < CHUNKS; chunk += THREADS)
        largest = max(largest, peak_of(chunk));
    largest = cluster_max(largest, THREADS);
    if (isinf(largest)) {
        if (thread_index() == 0)
            ITEM(uint, args.tokens, gl_WorkGroupID.y) = NO_TOKEN;
        return;
    }

    bool greedy = draw.temperature == 0 || draw.top_k == 1;
    uint lowest = greedy ? rank_of(largest) : filtered_floor();
    if (thread_index() == 0) {
        best_rank = 0;
        best_token = NO_TOKEN;
    }
    list_chunks(lowest);
    uint own_rank = 0, own_token = NO_TOKEN;
    FOR_EACH_KEPT(lowest, {
        uint rank = greedy ? 1 : rank_of(noisy(logit, token));
        own_token = rank > own_rank ? token : rank == own_rank ? min(token, own_token) : own_token;
        own_rank = max(rank, own_rank);
    })
    if (own_token != NO_TOKEN)
        atomicMax(best_rank, own_rank);
    barrier();
    if (own_rank == best_rank)
        atomicMin(best_token, own_token);
    barrier();
    if (thread_index() == 0)
        ITEM(uint, args.tokens, gl_WorkGroupID.y) = best_token;
}

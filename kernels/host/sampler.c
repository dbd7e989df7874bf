#include "kernels/host/sampler.h"

#include <math.h>
#include <string.h>

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS, STRIPES = 64 };

// Unsigned numbers in the order of the floats.
static uint32_t rank_of(float logit)
{
    uint32_t bits;
    logit += 0.0F; // -0 is equal to +0
    memcpy(&bits, &logit, sizeof bits);
    return bits >> 31 ? ~bits : bits | 1U << 31;
}

// Keeps, in their order, the fewest largest candidates whose weights reach `wanted`, and their
// equals. The rank of the last one is found a digit at a time, so nothing is sorted.
static uint32_t keep_largest(struct candidate *candidates, uint32_t count, double wanted)
{
    uint64_t cut = 0;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        // Those above the digits found so far are kept already: they share the last sum.
        double sums[DIGITS + 1] = {0};
        for (uint32_t i = 0; i < count; i++) {
            uint64_t digit = (rank_of(candidates[i].logit) - cut) >> shift;
            sums[LESSER(digit, DIGITS)] += candidates[i].weight;
        }
        uint64_t digit = DIGITS;
        for (double sum = sums[digit]; digit > 0 && (sum < wanted || sum == 0);)
            sum += sums[--digit];
        cut += digit << shift;

        uint32_t kept = 0;
        for (uint32_t i = 0; i < count; i++) {
            candidates[kept] = candidates[i];
            kept += rank_of(candidates[i].logit) >= cut;
        }
        count = kept;
    }
    return count;
}

static uint32_t keep_nucleus(struct candidate *candidates, uint32_t count, float top, float share)
{
    double total = 0;
    for (uint32_t i = 0; i < count; i++) {
        candidates[i].weight = expf(candidates[i].logit - top);
        total += candidates[i].weight;
    }
    return keep_largest(candidates, count, share * total);
}

static uint32_t race(const struct candidate *candidates, uint32_t count, float top,
                     const struct draw *draw)
{
    float least = draw->min_p > 0 ? logf(fminf(draw->min_p, 1)) : -INFINITY, best = -INFINITY;
    uint32_t winner = SAMPLER_NO_TOKEN;
    for (const struct candidate *at = candidates; at < candidates + count; at++) {
        uint32_t hash = draw_hash(draw->seed, draw->position, at->token);
        float score = (at->logit - top) / draw->temperature;
        // With n leading ones in the hash, the noise is below (n + 1) ln 2: most need no logarithm.
        float noise_bound = (float)(__builtin_clz(~hash | 1) + 1) * 0.7F;
        if (score + noise_bound < best || at->logit - top < least)
            continue;
        score -= logf(-logf(((float)(hash >> 9) + 0.5F) * 0x1p-23F));
        if (score > best) {
            best = score;
            winner = at->token;
        }
    }
    return winner;
}

// The largest logit, or NaN if there is one. At least STRIPES logits reach `floor`.
static float survey(const float *logits, uint32_t count, float *floor)
{
    float tops[STRIPES], top = -INFINITY;
    for (uint32_t i = 0; i < STRIPES; i++)
        tops[i] = -INFINITY;
    int unordered = 0;
    for (uint32_t at = 0; at < count; at += STRIPES) {
        const float *stripe = logits + at;
        for (uint32_t i = 0; i < LESSER(STRIPES, count - at); i++) {
            tops[i] = GREATER(stripe[i], tops[i]);
            unordered |= isnan(stripe[i]);
        }
    }
    *floor = INFINITY;
    for (uint32_t i = 0; i < STRIPES; i++) {
        top = GREATER(top, tops[i]);
        *floor = LESSER(*floor, tops[i]);
    }
    return unordered ? NAN : top;
}

uint32_t sampler_draw(float *logits, uint32_t vocabulary, const struct draw *draw,
                      struct candidate *candidates)
{
    for (uint32_t i = 0; i < draw->adjustment_count; i++) {
        const struct adjustment *change = &draw->adjustments[i];
        float *logit = &logits[change->token];
        *logit =
            (*logit > 0 ? *logit / change->repetition : *logit * change->repetition) + change->bias;
    }
    float floor, top = survey(logits, vocabulary, &floor);
    if (!isfinite(top))
        return SAMPLER_NO_TOKEN;

    bool greedy = draw->temperature == 0 || draw->top_k == 1;
    if (greedy)
        floor = top;
    else if (draw->top_k == 0 || draw->top_k > STRIPES)
        floor = -INFINITY;
    uint32_t count = 0;
    for (uint32_t token = 0; token < vocabulary; token++)
        if (logits[token] >= floor)
            candidates[count++] = (struct candidate){token, logits[token], 1};
    if (greedy)
        return candidates[0].token;

    if (draw->top_k && draw->top_k < count)
        count = keep_largest(candidates, count, draw->top_k);
    if (draw->top_p < 1)
        count = keep_nucleus(candidates, count, top, draw->top_p);
    return race(candidates, count, top, draw);
}

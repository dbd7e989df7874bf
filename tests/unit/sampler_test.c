#include "kernels/host/sampler.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { VOCABULARY = 1000 };

static uint32_t draw_from(const float *logits, uint32_t count, struct draw draw)
{
    static float copy[VOCABULARY];
    static struct candidate candidates[VOCABULARY];
    memcpy(copy, logits, count * sizeof *logits);
    return sampler_draw(copy, count, &draw, candidates);
}

static int falling(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a < b) - (a > b);
}

// The rule in kernels/step.h, word for word.
static uint32_t draw_by_sorting(const float *logits, uint32_t count, struct draw draw)
{
    float sorted[VOCABULARY];
    memcpy(sorted, logits, count * sizeof *logits);
    qsort(sorted, count, sizeof *sorted, falling);
    uint32_t kept = draw.top_k ? LESSER(draw.top_k, count) : count, winner = 0;
    while (kept < count && sorted[kept] == sorted[kept - 1])
        kept++;
    double total = 0, sum = 1, best = -INFINITY;
    for (uint32_t i = 0; i < kept; i++)
        total += exp(sorted[i] - sorted[0]);
    uint32_t last = 0;
    while (last + 1 < kept && (draw.top_p >= 1 || sum < draw.top_p * total))
        sum += exp(sorted[++last] - sorted[0]);
    for (uint32_t token = 0; token < count; token++) {
        double u = ((draw_hash(draw.seed, draw.position, token) >> 9) + 0.5) / 0x1p23;
        double score = logits[token] / draw.temperature - log(-log(u));
        if (logits[token] >= sorted[last] && exp(logits[token] - sorted[0]) >= draw.min_p &&
            score > best) {
            best = score;
            winner = token;
        }
    }
    return winner;
}

static void agrees_with_sorting(void **state)
{
    (void)state;
    static const uint32_t counts[] = {3, 63, 65, VOCABULARY}, top_ks[] = {0, 2, 20, 64, 65, 5000};
    static const float top_ps[] = {1, 0.95F, 0.3F, 0}, min_ps[] = {0, 0, 0.05F, 1};
    for (uint32_t trial = 0; trial < 5000; trial++) {
        // The spacings make ties, near-ties that only the last digit tells apart, and neither.
        static const float spacings[] = {0.01F, 1e-7F, 1.5F};
        uint32_t count = counts[draw_hash(trial, 0, 0) % 4], kind = draw_hash(trial, 0, 1) % 3;
        float logits[VOCABULARY];
        for (uint32_t token = 0; token < count; token++) {
            uint32_t bits = draw_hash(trial, 1, token);
            logits[token] = (float)(bits % (kind == 2 ? 5 : 700)) * spacings[kind] - 3;
            if (token && bits >> 28 == 0)
                logits[token] = -INFINITY;
        }
        // A high temperature makes the last of the kept tokens as likely as the first.
        struct draw draw = {.temperature = trial % 2 ? 0.7F : 50,
                            .top_k = top_ks[draw_hash(trial, 0, 2) % 6],
                            .top_p = top_ps[draw_hash(trial, 0, 3) % 4],
                            .min_p = min_ps[draw_hash(trial, 0, 4) % 4],
                            .seed = trial,
                            .position = 2};
        if (kind == 1)
            draw.min_p = 0; // exp(-1e-7) is a matter of rounding
        assert_int_equal(draw_from(logits, count, draw), draw_by_sorting(logits, count, draw));
    }
}

static void draws_follow_the_softmax(void **state)
{
    (void)state;
    enum { TOKENS = 8, DRAWS = 100000 };
    const float logits[TOKENS] = {2, -1, 0.5F, 0, 3, 1, 1, -2}, temperature = 1.5F;
    for (uint32_t by_seed = 0; by_seed < 2; by_seed++) {
        uint32_t counts[TOKENS] = {0};
        for (uint32_t i = 0; i < DRAWS; i++)
            counts[draw_from(logits, TOKENS,
                             (struct draw){temperature, .top_p = 1, .seed = by_seed ? i : 7,
                                           .position = by_seed ? 7 : i})]++;
        double total = 0, chi_square = 0;
        for (uint32_t token = 0; token < TOKENS; token++)
            total += exp(logits[token] / temperature);
        for (uint32_t token = 0; token < TOKENS; token++) {
            double expected = DRAWS * exp(logits[token] / temperature) / total;
            chi_square += pow(counts[token] - expected, 2) / expected;
        }
        assert_true(chi_square < 24.3); // 7 degrees of freedom, p = 0.001
    }
}

static void greedy_takes_the_lowest_of_equals(void **state)
{
    (void)state;
    const float logits[] = {-1, -0.0F, 0, -5};
    assert_int_equal(draw_from(logits, 4, (struct draw){.top_p = 1}), 1);
    assert_int_equal(draw_from(logits, 4, (struct draw){9, .top_p = 1, .top_k = 1}), 1);
    assert_in_range(draw_from(logits, 4, (struct draw){1e-44F, .top_p = 1}), 1, 2);
}

static void adjustments_come_first(void **state)
{
    (void)state;
    float logits[] = {4, -1, 1.5F, 3};
    const struct adjustment changes[] = {{0, 4, 0.25F}, {1, 2, 0}, {3, 1, -INFINITY}};
    struct candidate candidates[4];
    struct draw draw = {.top_p = 1, .adjustment_count = 3, .adjustments = changes};
    assert_int_equal(sampler_draw(logits, 4, &draw, candidates), 2);
    assert_true(logits[0] == 1.25F && logits[1] == -2);
}

static void broken_logits_give_no_token(void **state)
{
    (void)state;
    const float broken[][2] = {{1, NAN}, {NAN, 1}, {1, INFINITY}, {-INFINITY, -INFINITY}};
    for (size_t i = 0; i < 2 * COUNT_OF(broken); i++)
        assert_int_equal(draw_from(broken[i / 2], 2, (struct draw){(float)(i % 2), .top_p = 1}),
                         SAMPLER_NO_TOKEN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_sorting),
        cmocka_unit_test(draws_follow_the_softmax),
        cmocka_unit_test(greedy_takes_the_lowest_of_equals),
        cmocka_unit_test(adjustments_come_first),
        cmocka_unit_test(broken_logits_give_no_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

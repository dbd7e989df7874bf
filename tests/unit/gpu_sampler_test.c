// The GPU draws the very tokens that the host's sampler draws from the same logits.
#include "kernels/host/sampler.h"
#include "tests/unit/trial.h"

#include <math.h>
#include <string.h>

enum { VOCABULARY = 248320 };

// Token t's embedding picks column t of the head, which holds logits of one of these kinds.
enum kind { FLAT, PEAKED, TIED, ZEROS, RISING, NEGATIVE, FEW, COARSE, KINDS };

static float weight_for(enum kind kind, uint32_t token, uint32_t vocabulary)
{
    switch (kind) {
    case FLAT:
        return synthetic_gaussian() / 10;
    case PEAKED:
        return synthetic_gaussian() * 2;
    case TIED:
        return roundf(synthetic_gaussian());
    case COARSE:
        return roundf(synthetic_gaussian() * 4) / 8;
    case RISING: // the best lie side by side, at the very end
        return -0.05F * (float)LESSER(vocabulary - token, 1 << 16);
    case NEGATIVE:
        return synthetic_gaussian() - 20;
    case FEW: // the others have no chance
        return token % (vocabulary / 5) == 3 ? synthetic_gaussian() / 4 : -1e4F;
    default:
        return 0;
    }
}

static struct trial build(struct synthetic *model, uint32_t vocabulary)
{
    float *rows = synthetic_embed(model, KINDS, KINDS);
    for (uint32_t i = 0; i < KINDS * KINDS; i++)
        rows[i] = i / KINDS == i % KINDS ? 1 : 0;
    struct op *head = synthetic_head(model, vocabulary);
    head->norm = synthetic_uniforms(KINDS, 1, 1);
    float *weights = (float *)head->in.parts->matrix.data;
    for (uint32_t i = 0; i < vocabulary * KINDS; i++)
        weights[i] = weight_for(i % KINDS, i / KINDS, vocabulary);
    return (struct trial){&model->list, 1, KINDS, KINDS};
}

// Penalties and biases for a spread of tokens, with bans, one of them on the token that would win.
static void add_adjustments(struct draw *draw, const float *logits, uint32_t vocabulary)
{
    struct adjustment *all = TAKE(&synthetic_arena, struct adjustment, ADJUSTMENTS_MAX);
    uint32_t best = 0, count = LESSER(vocabulary / 2, ADJUSTMENTS_MAX);
    for (uint32_t token = 0; token < vocabulary; token++)
        best = logits[token] > logits[best] ? token : best;
    for (uint32_t i = 0; i < count; i++)
        all[i] = (struct adjustment){(best + i * (vocabulary / count)) % vocabulary,
                                     synthetic_uniform(0.5F, 2),
                                     i % 4 ? synthetic_uniform(-3, 3) : -INFINITY};
    draw->adjustments = all;
    draw->adjustment_count = count;
}

static void check_filter(const struct trial *trial, struct draw filter, bool adjusted)
{
    uint32_t vocabulary = trial->ops->vocabulary, tokens[KINDS];
    struct logits logits = trial_feed(trial, KINDS);
    struct candidate *candidates = TAKE(&synthetic_arena, struct candidate, vocabulary);
    struct draw draws[KINDS];
    for (size_t kind = 0; kind < logits.rows; kind++) {
        draws[kind] = filter;
        draws[kind].seed = (uint64_t)synthetic_roll(UINT32_MAX) << 20;
        draws[kind].position = synthetic_roll(1 << 20);
        if (adjusted)
            add_adjustments(&draws[kind], logits.values + kind * vocabulary, vocabulary);
    }
    struct error error;
    assert_true(trial->executor->methods->sample(trial->executor, draws, tokens, &error));
    for (size_t kind = 0; kind < logits.rows; kind++) {
        uint32_t expected =
            sampler_draw(logits.values + kind * vocabulary, vocabulary, &draws[kind], candidates);
        if (tokens[kind] != expected)
            fail_msg("token %u, not %u: kind %zu, temperature %g, top-k %u, top-p %g, min-p %g",
                     tokens[kind], expected, kind, filter.temperature, filter.top_k, filter.top_p,
                     filter.min_p);
    }
}

// A high temperature makes the last token kept, or the first one dropped, as likely as the best.
static void check_filters(uint32_t vocabulary, uint32_t rounds)
{
    static const struct draw filters[] = {
        {.temperature = 0, .top_p = 1},
        {.temperature = 1, .top_p = 1, .top_k = 1},
        {.temperature = 0.7F, .top_p = 1},
        {.temperature = 50, .top_p = 1, .top_k = 2},
        {.temperature = 50, .top_p = 1, .top_k = 20},
        {.temperature = 50, .top_p = 1, .top_k = 5000},
        {.temperature = 1e-6F, .top_p = 1, .top_k = VOCABULARY + 1},
        {.temperature = 50, .top_p = 0.45F},
        {.temperature = 50, .top_p = 0},
        {.temperature = 50, .top_p = 1, .min_p = 0.2F},
        {.temperature = 50, .top_p = 1, .min_p = 1},
        {.temperature = 50, .top_p = 0.73F, .min_p = 0.05F, .top_k = 7},
    };
    struct synthetic model = {.format = FORMAT_F32};
    struct trial trial = build(&model, vocabulary);
    trial_load(&trial);
    for (size_t i = 0; i < rounds * COUNT_OF(filters); i++)
        check_filter(&trial, filters[i % COUNT_OF(filters)], (i + i / COUNT_OF(filters)) % 2);
}

static void every_filter_agrees_on_a_real_vocabulary(void **state)
{
    (void)state;
    check_filters(VOCABULARY, trial_all ? 4 : 1);
}

static void every_filter_agrees_on_a_small_one(void **state)
{
    (void)state;
    check_filters(70, 20);
}

static void expect_no_token(uint32_t vocabulary, uint32_t spoilt, float bias)
{
    struct synthetic model = {.format = FORMAT_F32};
    struct trial trial = build(&model, vocabulary);
    trial_load(&trial);
    trial_feed(&trial, KINDS);
    struct adjustment *changes = TAKE(&synthetic_arena, struct adjustment, spoilt);
    for (uint32_t i = 0; i < spoilt; i++)
        changes[i] = (struct adjustment){vocabulary - 1 - i, 1, bias};
    struct draw draws[KINDS] = {
        [TIED] = {1, 0.9F, .adjustment_count = spoilt, .adjustments = changes}};
    uint32_t tokens[KINDS];
    struct error error;
    assert_false(trial.executor->methods->sample(trial.executor, draws, tokens, &error));
    assert_non_null(strstr(error.text, "not finite"));
}

static void logits_that_are_not_finite_fail_the_draw(void **state)
{
    (void)state;
    expect_no_token(VOCABULARY, 1, NAN);
    expect_no_token(VOCABULARY, 1, INFINITY);
    expect_no_token(70, 70, -INFINITY);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        TRIAL(every_filter_agrees_on_a_real_vocabulary),
        TRIAL(every_filter_agrees_on_a_small_one),
        TRIAL(logits_that_are_not_finite_fail_the_draw),
    };
    return trial_main(count, arguments, tests, COUNT_OF(tests));
}

// The scorer against a fake executor that finds every token equally likely.
#include "runtime/check/score.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { VOCABULARY = 16, WINDOW = 1024, TOKENS = 2 * WINDOW, BATCH = 64, REACH = BATCH * 256 };

static uint32_t rows_taken;

static bool fake_forward(struct executor *executor, const struct step *step, struct error *error)
{
    (void)executor, (void)error;
    const struct run *run = step->runs;
    assert_int_equal(run->position, rows_taken % WINDOW);
    assert_in_range(run->rows * (run->position + run->rows), 1, REACH);
    if (run->position == 0)
        assert_int_equal(run->rows, BATCH);
    rows_taken += run->rows;
    return true;
}

static bool fake_read_logits(struct executor *executor, uint32_t output, float *logits,
                             struct error *error)
{
    (void)executor, (void)output, (void)error;
    memset(logits, 0, VOCABULARY * sizeof *logits);
    return true;
}

static void steps_shrink_with_depth_and_skip_no_token(void **state)
{
    (void)state;
    static const uint32_t tokens[TOKENS];
    static const struct executor_methods methods = {.forward = fake_forward,
                                                    .read_logits = fake_read_logits};
    struct executor executor = {.methods = &methods, .reach_max = REACH};
    struct runner runner = {
        .executor = &executor,
        .model.ops.vocabulary = VOCABULARY,
        .plan.capacity.pages = WINDOW / PAGE_TOKENS,
    };
    struct score_job job = {.tokens = tokens, .count = TOKENS, .window = WINDOW, .batch = BATCH};
    struct score score;
    struct error error;
    assert_true(score_measure(&runner, &job, &score, &error));
    assert_int_equal(rows_taken, TOKENS);
    assert_int_equal(score.predictions, TOKENS - TOKENS / WINDOW);
    assert_float_equal(exp(score.surprise / score.predictions), VOCABULARY, 1e-3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(steps_shrink_with_depth_and_skip_no_token)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// A matrix too large for one allocation is cut into several banks. That must change no logit.
#include "tests/unit/trial.h"

enum { WIDTH = 256, TOKENS = 300, ROWS = 3 };

static const struct placed_op *placed(const struct trial *trial, uint32_t index)
{
    return &gpu_executor_of(trial->executor)->layout.placed[index];
}

static void cut_and_compare(struct trial *trial, uint64_t bank_bytes_max)
{
    trial_load(trial);
    struct logits whole = trial_feed(trial, ROWS);
    assert_near(trial, whole, trial_reference(trial), 0.1);
    trial->bank_bytes_max = bank_bytes_max;
    trial_load(trial);
    trial_poison(trial);
    assert_same_bytes(trial, trial_feed(trial, ROWS), whole);
}

// The cuts fall inside tiles, and inside the parts of a projection.
static void rows_are_cut(void **state)
{
    (void)state;
    struct synthetic model = {.format = FORMAT_PQ2_0, .biased = true};
    synthetic_embed(&model, WIDTH, TOKENS);
    synthetic_feed_forward(&model, 768);
    synthetic_head(&model, 701);
    struct trial trial = {&model.list, 1, TOKENS, ROWS};
    cut_and_compare(&trial, 40 * KIB);
    assert_true(placed(&trial, 0)->sides[SIDE_IN].count > 2);
    assert_true(placed(&trial, 1)->sides[SIDE_IN].count > 2);
    assert_true(placed(&trial, 1)->sides[SIDE_OUT].count > 1);
    assert_true(placed(&trial, 2)->sides[SIDE_IN].count > 1);
}

static void experts_are_cut(void **state)
{
    (void)state;
    struct synthetic model = {.format = FORMAT_Q8_0, .biased = true};
    synthetic_embed(&model, WIDTH, 7);
    synthetic_experts(&model, (struct experts){.count = 7, .used = 7}, 128, 0);
    synthetic_head(&model, 70);
    struct trial trial = {&model.list, 1, 7, ROWS};
    cut_and_compare(&trial, 150 * KIB);
    assert_true(placed(&trial, 1)->sides[SIDE_GATE_UP].count > 2);
    assert_true(placed(&trial, 1)->sides[SIDE_DOWN].count > 1);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {TRIAL(rows_are_cut), TRIAL(experts_are_cut)};
    return trial_main(count, arguments, tests, COUNT_OF(tests));
}

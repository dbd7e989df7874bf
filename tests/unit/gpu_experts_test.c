// Routed experts: the router, the lists of each expert's rows, the products and the weighted sum.
#include "board/board.h"
#include "runtime/check/exam.h"
#include "tests/unit/trial.h"

#include <string.h>

enum { WIDTH = 128, MIDDLE = 128, ROWS = 64, OUTPUTS = 70 };

// A wrong expert among ten moves a result by a third of its size.
static const double F16_SUMS = 0.02, ROUNDED = 0.12;

// With TIED every logit is equal, so all rows take the first experts.
enum routing { EVEN, SKEWED, TIED, ROUTINGS };

static void set_routing(struct op *op, enum routing routing)
{
    struct projection_part *router = &op->in.parts[op->out.part_count ? 2 : 0];
    float *bias = synthetic_uniforms(op->experts.count, 0, 0);
    for (uint32_t i = 0; routing == SKEWED && i < op->experts.used; i++)
        bias[synthetic_roll(op->experts.count)] = 4.0F / (float)(i + 1);
    router->bias = routing == SKEWED ? bias : router->bias;
    if (routing == TIED)
        memset((void *)router->matrix.data, 0, matrix_bytes(&router->matrix));
}

static void check(struct trial *trial, double bound)
{
    static const uint32_t widths[] = {1, 8, 9, 16, 32, 48, ROWS};
    struct logits expected = trial_reference(trial);
    trial_load(trial);
    trial_poison(trial);
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        assert_near(trial, trial_feed(trial, widths[i]), expected, bound);
    assert_near(trial, trial_feed_mixed(trial), expected, bound);
}

// What follows the experts adds their results: the head, or with `middle` another layer.
static struct trial finish(struct synthetic *model, uint32_t middle)
{
    model->format = FORMAT_F32;
    model->block = 0;
    if (middle)
        synthetic_feed_forward(model, middle);
    synthetic_head(model, OUTPUTS);
    return (struct trial){&model->list, 1, ROWS, ROWS};
}

static void every_routing_is_right_at_every_count(void **state)
{
    (void)state;
    static const struct experts shapes[] = {
        {64, 8}, {128, 8, .normalised = true}, {256, 8, .normalised = true}, {512, 10, true}};
    // Without the switch each count gets one routing.
    for (size_t i = 0; i < ROUTINGS * COUNT_OF(shapes); i++) {
        size_t shape = i / ROUTINGS;
        if (!trial_all && i % ROUTINGS != shape % ROUTINGS)
            continue;
        struct synthetic model = {.format = FORMAT_Q8_0};
        synthetic_embed(&model, WIDTH, ROWS);
        set_routing(synthetic_experts(&model, shapes[shape], MIDDLE, shape >= 2 ? MIDDLE : 0),
                    (enum routing)(i % ROUTINGS));
        struct trial trial = finish(&model, shape % 2 * 64);
        check(&trial, F16_SUMS);
    }
}

static void activations_and_biases_are_right(void **state)
{
    (void)state;
    static const struct {
        enum format_id format;
        uint32_t block, middle;
        struct experts experts;
    } cases[] = {
        {FORMAT_MXFP4, 0, 96, {32, 4, true, ACTIVATION_OSS, 1}},
        {FORMAT_PQ2_0, 0, MIDDLE, {64, 8, true, ACTIVATION_CLAMPED, 1}},
        {FORMAT_PQ2_0, 128, MIDDLE, {64, 8, true}},
    };
    for (size_t i = 0; i < CASES(cases, 2); i++) {
        struct synthetic model = {
            .format = cases[i].format, .block = cases[i].block, .biased = i == 0};
        synthetic_embed(&model, WIDTH, ROWS);
        synthetic_experts(&model, cases[i].experts, cases[i].middle, 0);
        struct trial trial = finish(&model, 0);
        check(&trial, cases[i].format == FORMAT_PQ2_0 ? ROUNDED : F16_SUMS);
    }
}

// It runs ops alone, so it must add the experts' results itself, even where no layer follows.
static void the_self_test_passes_experts_before_the_head(void **state)
{
    (void)state;
    struct synthetic model = {.format = FORMAT_Q8_0};
    synthetic_embed(&model, WIDTH, OUTPUTS);
    synthetic_experts(&model, (struct experts){64, 8}, MIDDLE, 0);
    struct trial trial = finish(&model, 0);
    trial_load(&trial);
    static const struct settings settings;
    struct runner runner = {&settings, .model.ops = model.list, .executor = trial.executor};
    runner.plan.capacity = gpu_executor_of(trial.executor)->layout.capacity;
    struct error error;
    struct exam *exam = exam_open(&runner, &error);
    struct grade grade = {0};
    assert_true(exam && exam_take(exam, &grade, &error));
    exam_close(exam);
    assert_int_equal(grade.op_count, 3);
    assert_true(grade.passed);
}

// Their profiles change kernels with the count of an expert's rows, which skew spreads widely.
static void boards_run_experts_at_every_width(void **state)
{
    (void)state;
    trial_only_with_all();
    for (size_t i = 0; i < 2 * board_count; i++) {
        struct synthetic model = {.format = i % 2 ? FORMAT_PQ2_0 : FORMAT_Q4_0};
        synthetic_embed(&model, WIDTH, ROWS);
        set_routing(synthetic_experts(&model, (struct experts){128, 8, true}, MIDDLE, 0), SKEWED);
        struct trial trial = finish(&model, 0);
        trial.board = boards[i / 2].name;
        trial.length = trial.rows = 2 * ROWS;
        check(&trial, i % 2 ? ROUNDED : F16_SUMS);
    }
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        TRIAL(every_routing_is_right_at_every_count),
        TRIAL(activations_and_biases_are_right),
        TRIAL(the_self_test_passes_experts_before_the_head),
        TRIAL(boards_run_experts_at_every_width),
    };
    return trial_main(count, arguments, tests, COUNT_OF(tests));
}

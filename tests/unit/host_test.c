// Whatever way a sequence is fed in, the executors on the CPU give it the same bytes.
#include "kernels/cpu/lanes.h"
#include "kernels/executor.h"
#include "runtime/model/model.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { SLOTS = 3, LENGTH = PAGE_TOKENS + 20, RUN_ROWS = 12, ROWS = SLOTS * RUN_ROWS, TOKENS = 264 };

typedef struct executor *opener(const struct executor_options *options, struct error *error);

static const uint32_t pages[SLOTS][2] = {{4, 1}, {0, 5}, {3, 2}};
static struct model model;
static struct error error;
static float alone[SLOTS][LENGTH][TOKENS];
static uint32_t dice;

static uint32_t roll(uint32_t sides)
{
    return draw_mix(++dice) % sides;
}

static uint32_t token_of(uint32_t slot, uint32_t position)
{
    return draw_hash(slot, position, 0) % TOKENS;
}

static struct executor *start(opener *open, struct executor_options options)
{
    struct executor *executor = open(&options, &error);
    struct capacity capacity = {SLOTS, 2 * SLOTS, 2, LENGTH, LENGTH, PENDING_ROWS_MAX};
    assert_true(executor->methods->load(executor, &model.ops, &capacity, &error));
    return executor;
}

static void score_each_alone(struct executor *executor)
{
    for (uint32_t slot = 0; slot < SLOTS; slot++) {
        uint32_t tokens[LENGTH], rows[LENGTH];
        for (uint32_t i = 0; i < LENGTH; i++)
            tokens[i] = token_of(slot, rows[i] = i);
        struct run run = {.rows = LENGTH, .pages = pages[0]};
        struct step step = {1, &run, LENGTH, tokens, LENGTH, rows};
        assert_true(executor->methods->forward(executor, &step, &error));
        for (uint32_t i = 0; i < LENGTH; i++)
            assert_true(executor->methods->read_logits(executor, i, alone[slot][i], &error));
    }
}

// Some slots advance by some rows. A few pending rows hold wrong tokens, and are not accepted.
static void take_random_step(struct executor *executor, uint32_t positions[SLOTS])
{
    struct run runs[SLOTS];
    uint32_t tokens[ROWS], outputs[ROWS], first_slot = roll(SLOTS);
    const float *expected[ROWS] = {0};
    struct step step = {.runs = runs, .tokens = tokens, .output_rows = outputs};
    for (uint32_t i = 0, count = 1 + roll(SLOTS); i < count; i++) {
        uint32_t slot = (first_slot + i) % SLOTS, rows = 1 + roll(RUN_ROWS);
        uint32_t position = positions[slot] % LENGTH;
        rows = LESSER(rows, LENGTH - position);
        uint32_t pending = roll(LESSER(rows, PENDING_ROWS_MAX) + 1),
                 right = rows - roll(pending + 1);
        runs[step.run_count++] = (struct run){slot, position, rows, pending, pages[slot]};
        for (uint32_t row = 0; row < rows; row++, step.row_count++) {
            tokens[step.row_count] = (token_of(slot, position + row) + (row >= right)) % TOKENS;
            if (row < right && roll(3)) {
                expected[step.output_count] = alone[slot][position + row];
                outputs[step.output_count++] = step.row_count;
            }
        }
        positions[slot] += right;
    }
    assert_true(executor->methods->forward(executor, &step, &error));
    for (uint32_t i = 0; i < step.output_count; i++) {
        float logits[TOKENS];
        assert_true(executor->methods->read_logits(executor, i, logits, &error));
        assert_memory_equal(logits, expected[i], sizeof logits);
    }
}

static void check(opener *open, bool without_dot)
{
    struct executor *executor =
        start(open, (struct executor_options){.threads = 1, .without_dot = without_dot});
    score_each_alone(executor);
    executor->methods->close(executor);

    // Each slot passes the end of its sequence, and begins it again.
    executor = start(open, (struct executor_options){.threads = 3, .without_dot = without_dot});
    for (uint32_t positions[SLOTS] = {0}, slot = 0; slot < SLOTS; slot++)
        while (positions[slot] < LENGTH + RUN_ROWS)
            take_random_step(executor, positions);
    executor->methods->close(executor);
}

static void reference_ignores_company_and_withdrawn_rows(void **state)
{
    (void)state;
    check(reference_executor_open, false);
}

static void cpu_ignores_company_and_withdrawn_rows(void **state)
{
    (void)state;
    check(cpu_executor_open, false);
    check(cpu_executor_open, true);
}

// Rounding to 8 bits could hide a NaN, and the client would get nonsense in place of an error.
static void a_nan_reaches_the_sampler(void **state)
{
    (void)state;
    float *weight = (float *)model.ops.ops[2].norm + 5, kept = *weight;
    *weight = NAN;
    struct executor *executor = start(cpu_executor_open, (struct executor_options){0});
    uint32_t zero = 0, token;
    struct step step = {1, &(struct run){.rows = 1, .pages = pages[0]}, 1, &zero, 1, &zero};
    assert_true(executor->methods->forward(executor, &step, &error));
    assert_false(executor->methods->sample(executor, &(struct draw){0}, &token, &error));
    assert_non_null(strstr(error.text, "not finite"));
    executor->methods->close(executor);
    *weight = kept;
}

static void the_vector_exponential_keeps_its_promise(void **state)
{
    (void)state;
    for (int step = -87000; step < 88000; step++) {
        float x = (float)step / 1000;
        assert_true(fabs(lanes_exp(_mm256_set1_ps(x))[0] / exp(x) - 1) < 3e-7);
    }
    __m256 edges = lanes_exp(_mm256_setr_ps(0, -88, -INFINITY, NAN, 0, 0, 0, 0));
    assert_true(edges[0] == 1 && edges[1] == 0 && edges[2] == 0 && isnan(edges[3]));
}

static int open_model(void **state)
{
    (void)state;
    return !model_open(&model, "tests/data/tiny/qwen35-had1-mtp.PQ2_0.gguf", &error);
}

static int close_model(void **state)
{
    (void)state;
    model_close(&model);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reference_ignores_company_and_withdrawn_rows),
        cmocka_unit_test(cpu_ignores_company_and_withdrawn_rows),
        cmocka_unit_test(a_nan_reaches_the_sampler),
        cmocka_unit_test(the_vector_exponential_keeps_its_promise),
    };
    return cmocka_run_group_tests(tests, open_model, close_model);
}

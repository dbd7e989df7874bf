#include "tests/unit/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct gpu_features trial_device;
bool trial_all;

static struct executor *gpu; // a process has one
static struct error error;

#define MUST(call)                                                                                 \
    do {                                                                                           \
        if (!(call))                                                                               \
            fail_msg("%s", error.text);                                                            \
    } while (0)

static void close_gpu(void)
{
    if (gpu)
        gpu->methods->close(gpu);
    gpu = NULL;
}

int trial_end(void **state)
{
    close_gpu();
    return synthetic_end(state);
}

int trial_main(int count, char **arguments, const struct CMUnitTest *tests, size_t test_count)
{
    // The device is opened for every case, and some drivers survive only so many reloads.
    setenv("VK_LOADER_DISABLE_DYNAMIC_LIBRARY_UNLOADING", "1", 0);
    struct gpu *device = gpu_open(true, &error);
    if (!device) {
        print_error("%s\n", error.text);
        return 1;
    }
    trial_device = *gpu_features(device);
    gpu_close(device);
    trial_all = getenv("TRIVET_ALL_KERNELS");
    print_message("%s: subgroups of %u, matrix cores of %u x %u x %u\n", trial_device.name,
                  trial_device.subgroup, trial_device.core_side, trial_device.core_side,
                  trial_device.core_depth);
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return _cmocka_run_group_tests(arguments[0], tests, test_count, NULL, NULL);
}

void trial_only_with_all(void)
{
    if (trial_all)
        return;
    print_message("`make test-kernels` runs this\n");
    skip();
}

// ---- Loading ----

void trial_rules(struct trial *trial, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(trial->rules, sizeof trial->rules, format, arguments);
    va_end(arguments);
}

static const char *board_of(const struct trial *trial)
{
    return trial->board ? trial->board : "software";
}

static const char *whole_text(const struct trial *trial)
{
    static char text[PROFILE_BYTES_MAX];
    snprintf(text, sizeof text, "%s\n%s", trial->rules, profile_text(board_of(trial)));
    return text;
}

struct profile trial_profile(const struct trial *trial)
{
    struct profile profile;
    MUST(profile_parse(&profile, "trial", whole_text(trial), &error));
    return profile;
}

static struct capacity capacity_of(const struct trial *trial)
{
    uint32_t pages = DIVIDE_UP(trial->length, PAGE_TOKENS);
    return (struct capacity){trial->slots, trial->slots * pages, pages,
                             trial->rows,  trial->rows,          PENDING_ROWS_MAX};
}

bool trial_try_load(struct trial *trial, struct error *cause)
{
    close_gpu();
    const struct executor_options options = {.board = board_of(trial), .software_gpu = true};
    trial->executor = gpu = gpu_executor_open(&options, &error);
    MUST(gpu);
    const struct method *method = &gpu_executor_of(gpu)->method;
    uint32_t built_in = method->profile.rule_count;
    MUST(gpu_executor_use(gpu_executor_of(gpu), "trial", whole_text(trial), &error));
    for (uint32_t i = 0; i < method->profile.rule_count - built_in; i++) {
        const struct rule *rule = &method->profile.rules[i];
        if (!method_allows(method, rule->topic, &rule->choice))
            fail_msg("the device cannot run rule %u of\n%s", i + 1, trial->rules);
    }
    if (trial->bank_bytes_max)
        gpu_executor_of(gpu)->method.bank_bytes_max = trial->bank_bytes_max;
    const struct capacity capacity = capacity_of(trial);
    return gpu->methods->load(gpu, trial->ops, &capacity, cause);
}

void trial_load(struct trial *trial)
{
    MUST(trial_try_load(trial, &error));
}

static void describe(const struct trial *trial)
{
    for (const struct op *op = trial->ops->ops; op < trial->ops->ops + trial->ops->count; op++)
        print_error("op of kind %d: %s, %u to %u, rotated by %u\n", (int)op->kind,
                    op->in.parts->matrix.format->name, op->in.inputs, op->in.outputs,
                    op->in.rotation.block);
    print_error("on the profile %s, after\n%s\n", board_of(trial), trial->rules);
}

// ---- Feeding ----

struct feeding {
    const struct trial *trial;
    struct logits logits;
    uint32_t *pages; // shuffled
    struct step step;
    struct run runs[SLOTS_MAX];
    uint32_t tokens[STEP_ROWS_MAX], output_rows[STEP_ROWS_MAX], places[STEP_ROWS_MAX];
};

static uint32_t token_count(const struct trial *trial)
{
    return trial->ops->ops->in.outputs - 1;
}

static struct logits take_logits(uint32_t rows, uint32_t vocabulary)
{
    return (struct logits){rows, vocabulary,
                           TAKE(&synthetic_arena, float, (size_t)rows *vocabulary)};
}

static float *row_of(struct logits logits, uint32_t row)
{
    return logits.values + (size_t)(row % logits.rows) * logits.vocabulary;
}

static struct feeding *begin_feeding(const struct trial *trial)
{
    struct feeding *feeding = TAKE(&synthetic_arena, struct feeding, 1);
    uint32_t page_count = capacity_of(trial).pages;
    feeding->trial = trial;
    feeding->logits = take_logits(trial->slots * trial->length, trial->ops->vocabulary);
    feeding->pages = TAKE(&synthetic_arena, uint32_t, page_count);
    for (uint32_t i = 0; i < page_count; i++) {
        uint32_t other = synthetic_roll(i + 1);
        feeding->pages[i] = feeding->pages[other];
        feeding->pages[other] = i;
    }
    feeding->step = (struct step){
        .runs = feeding->runs, .tokens = feeding->tokens, .output_rows = feeding->output_rows};
    return feeding;
}

// The first `right` rows hold the sequence's own tokens, and are outputs.
static void add_run(struct feeding *feeding, struct run run, uint32_t right)
{
    const struct trial *trial = feeding->trial;
    struct step *step = &feeding->step;
    run.pages = feeding->pages + (size_t)run.slot * capacity_of(trial).sequence_pages;
    feeding->runs[step->run_count++] = run;
    for (uint32_t i = 0; i < run.rows; i++, step->row_count++) {
        uint32_t place = run.slot * trial->length + run.position + i;
        feeding->tokens[step->row_count] = (place + (i >= right)) % token_count(trial);
        if (i < right) {
            feeding->places[step->output_count] = place;
            feeding->output_rows[step->output_count++] = step->row_count;
        }
    }
}

static void take_step(struct feeding *feeding)
{
    struct executor *executor = feeding->trial->executor;
    struct step *step = &feeding->step;
    MUST(executor->methods->forward(executor, step, &error));
    for (uint32_t i = 0; i < step->output_count; i++)
        MUST(executor->methods->read_logits(executor, i,
                                            row_of(feeding->logits, feeding->places[i]), &error));
    step->run_count = step->row_count = step->output_count = 0;
}

static struct logits feed_evenly(const struct trial *trial, uint32_t width, bool poison)
{
    struct feeding *feeding = begin_feeding(trial);
    for (uint32_t slot = 0; slot < trial->slots; slot++) {
        for (uint32_t position = 0; position < trial->length; position += width) {
            uint32_t rows = LESSER(width, trial->length - position);
            add_run(feeding, (struct run){slot, position, rows}, rows);
            for (uint32_t i = 0; poison && i < rows; i++)
                feeding->tokens[i] = token_count(trial);
            take_step(feeding);
        }
    }
    return feeding->logits;
}

struct logits trial_feed(const struct trial *trial, uint32_t width)
{
    return feed_evenly(trial, width, false);
}

void trial_poison(const struct trial *trial)
{
    struct logits logits = feed_evenly(trial, trial->rows, true);
    for (uint32_t i = 0; i < logits.rows * logits.vocabulary; i++) {
        if (!isfinite(logits.values[i]))
            continue;
        describe(trial);
        fail_msg("logit %u of row %u is %g, which hides a NaN", i % logits.vocabulary,
                 i / logits.vocabulary, logits.values[i]);
    }
}

struct logits trial_feed_mixed(const struct trial *trial)
{
    struct feeding *feeding = begin_feeding(trial);
    uint32_t positions[SLOTS_MAX] = {0};
    for (uint32_t left = feeding->logits.rows; left;) {
        for (uint32_t i = 0, first = synthetic_roll(trial->slots); i < trial->slots; i++) {
            uint32_t slot = (first + i) % trial->slots, *position = &positions[slot];
            // Single rows, short runs and long ones are about equally common.
            uint32_t kind = synthetic_roll(3),
                     rows = kind == 0 ? 1 : synthetic_roll(kind == 1 ? 9 : trial->rows + 1);
            rows = LESSER(LESSER(rows, trial->rows - feeding->step.row_count),
                          trial->length - *position);
            if (!rows)
                continue;
            uint32_t pending = synthetic_roll(LESSER(rows, PENDING_ROWS_MAX) + 1);
            uint32_t right = rows - synthetic_roll(pending + 1);
            add_run(feeding, (struct run){slot, *position, rows, pending}, right);
            *position += right;
            left -= right;
        }
        if (feeding->step.row_count)
            take_step(feeding);
    }
    return feeding->logits;
}

struct logits trial_reference(const struct trial *trial)
{
    struct trial plain = *trial;
    plain.rows = LESSER(trial->length, 64);
    plain.executor = reference_executor_open(&(struct executor_options){0}, &error);
    const struct capacity capacity = capacity_of(&plain);
    MUST(plain.executor->methods->load(plain.executor, plain.ops, &capacity, &error));
    struct logits logits = trial_feed(&plain, plain.rows);
    plain.executor->methods->close(plain.executor);
    return logits;
}

// ---- Judging ----

void assert_near(const struct trial *trial, struct logits found, struct logits expected,
                 double bound)
{
    double worst = 0;
    for (uint32_t row = 0; row < found.rows; row++) {
        const float *values = row_of(found, row), *wanted = row_of(expected, row);
        double squares = 0;
        for (uint32_t i = 0; i < found.vocabulary; i++)
            squares += (double)wanted[i] * wanted[i];
        double size = sqrt(squares / found.vocabulary);
        for (uint32_t i = 0; i < found.vocabulary; i++) {
            double off = fabsf(values[i] - wanted[i]) / size;
            worst = GREATER(worst, off);
            if (off <= bound)
                continue;
            describe(trial);
            fail_msg("logit %u of row %u is %g, not %g: off by %.2g of the row's size, not %.2g", i,
                     row, values[i], wanted[i], off, bound);
        }
    }
    if (trial_all)
        print_message("worst error %.1e, bound %.0e\n", worst, bound);
}

void assert_same_bytes(const struct trial *trial, struct logits found, struct logits expected)
{
    for (uint32_t row = 0; row < found.rows; row++) {
        const void *bytes = row_of(found, row), *wanted = row_of(expected, row);
        if (memcmp(bytes, wanted, found.vocabulary * sizeof *found.values) == 0)
            continue;
        assert_near(trial, found, expected, 0);
        describe(trial);
        fail_msg("row %u differs in the sign of a zero", row);
    }
}

#include "runtime/check/exam.h"

#include "kernels/gpu/alone.h"
#include "kernels/host/host.h"
#include "kernels/host/sampler.h"
#include "runtime/engine/batch.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

enum {
    TOKENS = 5,         // which go round; no step's width is a multiple
    HEAD_JUDGED = 4096, // logits that the reference computes
    TRAITS_MAX = 1024,
};

// Rounding to 8 bits moves an op's result by a few percent, and a faulty kernel by about its size.
static const double ERROR_MAX = 0.25;

struct question {
    uint32_t op;
    float *expected; // [TOKENS][judged_values]
};

struct exam {
    struct arena arena;
    struct runner *runner;
    const struct op_list *ops;
    struct gpu_executor *gpu; // NULL on the CPU
    struct pool *pool;
    uint32_t tokens[STEP_ROWS_MAX];
    float *narrow, *wide; // a result for each row
    struct candidate *candidates;
    uint32_t question_count;
    struct question *questions; // the first is the embedding
    uint32_t trait_count;
    uint64_t traits[TRAITS_MAX];
};

static const uint32_t PAGES[] = {0, 1, 2, 3};
_Static_assert(COUNT_OF(PAGES) * PAGE_TOKENS >= STEP_ROWS_MAX, "the widest step has its pages");

static bool is_head(const struct exam *exam, uint32_t op)
{
    return op == exam->ops->count - 1;
}

static uint32_t values_of(const struct exam *exam, uint32_t op)
{
    return is_head(exam, op) ? exam->ops->vocabulary : exam->ops->width;
}

static uint32_t judged_values(const struct exam *exam, uint32_t op)
{
    return LESSER(values_of(exam, op), is_head(exam, op) ? HEAD_JUDGED : UINT32_MAX);
}

const char *exam_op_name(const struct exam *exam, uint32_t op)
{
    static const char *const names[] = {
        [OP_EMBED] = "embedding", [OP_ATTENTION] = "attention",       [OP_DELTA_NET] = "delta net",
        [OP_EXPERTS] = "experts", [OP_FEED_FORWARD] = "feed-forward", [OP_HEAD] = "head",
    };
    return names[exam->ops->ops[op].kind];
}

static void make_step(struct batch *batch, const struct exam *exam, uint32_t op, uint32_t position,
                      uint32_t rows)
{
    batch_begin(batch);
    batch_add(batch, (struct run){.position = position, .rows = rows, .pages = PAGES},
              exam->tokens + position, is_head(exam, op) ? rows : 0);
}

// ---- On the host ----

// Loads a model of the embedding, this op and the top of the head, and runs the tokens through it.
static bool run_on_host(const struct exam *exam, struct executor *executor, uint32_t op,
                        float *results, struct error *error)
{
    if (!executor)
        return false;
    struct op ops[3] = {exam->ops->ops[0], exam->ops->ops[op]};
    struct op_list list = *exam->ops;
    list.ops = ops;
    list.count = op && !is_head(exam, op) ? 3 : 2;
    list.vocabulary = is_head(exam, op) ? judged_values(exam, op) : 1;
    if (ops[1].kind == OP_ATTENTION)
        ops[1].attention.cache = 0;
    if (ops[1].kind == OP_DELTA_NET)
        ops[1].delta_net.state = 0;
    struct op *head = &ops[list.count - 1];
    *head = exam->ops->ops[exam->ops->count - 1];
    head->in.outputs = head->in.parts->matrix.outputs = list.vocabulary;

    const struct capacity capacity = {1, 1, 1, TOKENS, TOKENS};
    struct batch batch;
    make_step(&batch, exam, op, 0, TOKENS);
    bool ran = executor->methods->load(executor, &list, &capacity, error) &&
               executor->methods->forward(executor, &batch.step, error);
    const struct host *host = (const struct host *)executor;
    if (ran)
        memcpy(results, is_head(exam, op) ? host->logits : host->stream,
               sizeof *results * TOKENS * judged_values(exam, op));
    executor->methods->close(executor);
    return ran;
}

// ---- Which ops ----

static bool note_trait(struct exam *exam, const uint32_t *numbers, size_t bytes)
{
    uint64_t trait = XXH3_64bits(numbers, bytes);
    for (uint32_t i = 0; i < exam->trait_count; i++)
        if (exam->traits[i] == trait)
            return false;
    if (exam->trait_count < TRAITS_MAX)
        exam->traits[exam->trait_count++] = trait;
    return true;
}

static bool brings_new_kernels(struct exam *exam, const struct op *op)
{
    const struct projection *projections[] = {&op->in, &op->out, &op->experts.gate_up,
                                              &op->experts.down};
    bool windowed = op->kind == OP_ATTENTION && op->attention.window, is_new = false;
    for (uint32_t role = 0; role < (op->kind == OP_EXPERTS ? 4 : 2); role++) {
        for (uint32_t i = 0; i < projections[role]->part_count; i++) {
            const struct projection_part *part = &projections[role]->parts[i];
            const uint32_t trait[] = {op->kind,
                                      windowed,
                                      role,
                                      part->matrix.format->id,
                                      part->matrix.inputs,
                                      part->matrix.outputs,
                                      part->rotated,
                                      part->bias != NULL};
            is_new |= note_trait(exam, trait, sizeof trait);
        }
    }
    return is_new;
}

static struct executor_options host_options(const struct exam *exam)
{
    const struct settings *settings = exam->runner->settings;
    return (struct executor_options){.threads = settings->threads,
                                     .without_dot = settings->gpu_without & GPU_FEATURE_DOT};
}

struct exam *exam_open(struct runner *runner, struct error *error)
{
    struct arena arena = {0};
    struct exam *exam = TAKE(&arena, struct exam, 1);
    const struct op_list *ops = &runner->model.ops;
    *exam = (struct exam){arena, runner, ops};
    if (runner->executor->methods->probe)
        exam->gpu = gpu_executor_of(runner->executor);
    exam->pool = pool_start(&exam->arena, 1);
    const struct capacity *capacity = &runner->plan.capacity;
    size_t most = GREATER((size_t)GREATER(capacity->rows, TOKENS) * ops->width,
                          (size_t)GREATER(capacity->outputs, TOKENS) * ops->vocabulary);
    exam->narrow = TAKE(&exam->arena, float, most);
    exam->wide = TAKE(&exam->arena, float, exam->gpu ? most : 1);
    exam->candidates = TAKE(&exam->arena, struct candidate, exam->gpu ? ops->vocabulary : 1);
    exam->questions = TAKE(&exam->arena, struct question, ops->count);
    for (uint32_t i = 0; i < STEP_ROWS_MAX; i++)
        exam->tokens[i] = draw_mix(i % TOKENS + 1) % ops->vocabulary;

    const struct executor_options options = host_options(exam);
    for (uint32_t op = 0; op < ops->count; op++) {
        if (!brings_new_kernels(exam, &ops->ops[op]))
            continue;
        float *expected = TAKE(&exam->arena, float, (size_t)TOKENS *judged_values(exam, op));
        exam->questions[exam->question_count++] = (struct question){op, expected};
        if (!run_on_host(exam, reference_executor_open(&options, error), op, expected, error)) {
            exam_close(exam);
            return NULL;
        }
    }
    return exam;
}

void exam_close(struct exam *exam)
{
    pool_stop(exam->pool);
    struct arena arena = exam->arena;
    arena_free(&arena);
}

// ---- Marking ----

// As a share of what the op adds to the embedding. Where the expected values are not finite, the
// fault is the model's.
static double error_of(const struct exam *exam, uint32_t op, uint32_t row, const float *found,
                       const float *expected, uint32_t count)
{
    bool adds = op && !is_head(exam, op);
    const float *before = exam->questions->expected + (size_t)(row % TOKENS) * exam->ops->width;
    double errors = 0, added = 0, whole = 0;
    for (uint32_t i = 0; i < count; i++) {
        double off = found[i] - expected[i], change = expected[i] - (adds ? before[i] : 0);
        errors += off * off;
        added += change * change;
        whole += (double)expected[i] * expected[i];
    }
    if (!isfinite(whole) || errors == 0)
        return 0;
    return isfinite(errors) ? sqrt(errors / (added + 1e-4 * whole)) : INFINITY;
}

// Where two experts nearly tie, a rounding may choose the other.
static bool few_enough(const struct exam *exam, uint32_t op, uint32_t wrong, uint32_t rows)
{
    return wrong <= (exam->ops->ops[op].kind == OP_EXPERTS ? (rows + 2) / 4 : 0);
}

// ---- On the GPU ----

// `results` has a place for each position.
static bool run_on_gpu(struct exam *exam, uint32_t op, uint32_t position, uint32_t rows,
                       float *results, struct error *error)
{
    struct executor *executor = &exam->gpu->executor;
    size_t values = values_of(exam, op);
    struct batch batch;
    make_step(&batch, exam, op, position, rows);
    bool ran =
        alone_run(exam->gpu, exam->pool, &batch.step, op, results + position * values, error);
    for (uint32_t i = 0; ran && i < batch.step.output_count; i++)
        ran = executor->methods->read_logits(executor, i, results + (position + i) * values, error);
    return ran;
}

// `logits` are those of the step that has just run.
static bool check_draw(struct exam *exam, uint32_t position, const float *logits, bool *passed,
                       struct error *error)
{
    struct executor *executor = &exam->gpu->executor;
    const struct draw draw = {(float)position, 0.95F, 0.001F, position % 2 * 20, 0, position};
    uint32_t vocabulary = exam->ops->vocabulary, token;
    uint32_t expected = sampler_draw(memcpy(exam->wide, logits, vocabulary * sizeof *logits),
                                     vocabulary, &draw, exam->candidates);
    if (expected == SAMPLER_NO_TOKEN)
        return true;
    if (!executor->methods->sample(executor, &draw, &token, error))
        return false;
    *passed &= token == expected;
    return true;
}

static bool mark_single_rows(struct exam *exam, const struct question *question,
                             struct grade *grade, struct error *error)
{
    uint32_t op = question->op, judged = judged_values(exam, op), wrong = 0;
    const struct executor_options options = host_options(exam);
    if (!exam->gpu &&
        !run_on_host(exam, cpu_executor_open(&options, error), op, exam->narrow, error))
        return false;
    for (uint32_t row = 0; row < TOKENS; row++) {
        const float *found =
            exam->narrow + (size_t)row * (exam->gpu ? values_of(exam, op) : judged);
        if (exam->gpu &&
            !(run_on_gpu(exam, op, row, 1, exam->narrow, error) &&
              (!is_head(exam, op) || check_draw(exam, row, found, &grade->passed, error))))
            return false;
        double off =
            error_of(exam, op, row, found, question->expected + (size_t)row * judged, judged);
        wrong += off > ERROR_MAX;
        grade->worst = fmax(grade->worst, off);
    }
    grade->passed &= few_enough(exam, op, wrong, TOKENS);
    return true;
}

// One step against three of widths that have passed. The last of those decodes behind the others.
static bool mark_width(struct exam *exam, uint32_t op, uint32_t proven, struct grade *grade,
                       struct error *error)
{
    uint32_t width = grade->width, values = values_of(exam, op), wrong = 0;
    const uint32_t ends[] = {0, proven, width - 1, width};
    for (size_t i = 1; i < COUNT_OF(ends); i++)
        if (ends[i] > ends[i - 1] &&
            !run_on_gpu(exam, op, ends[i - 1], ends[i] - ends[i - 1], exam->narrow, error))
            return false;
    if (!run_on_gpu(exam, op, 0, width, exam->wide, error))
        return false;
    double bound = exam->gpu->method.exact ? 0 : ERROR_MAX;
    for (size_t row = 0, at = 0; row < width; row++, at += values) {
        const void *found = exam->wide + at, *expected = exam->narrow + at;
        wrong += memcmp(found, expected, values * sizeof(float)) != 0 &&
                 error_of(exam, op, (uint32_t)row, found, expected, values) > bound;
    }
    grade->passed = few_enough(exam, op, wrong, width);
    return true;
}

static bool mark(struct exam *exam, const struct question *question, uint32_t widest,
                 struct grade *grade, struct error *error)
{
    const struct capacity *capacity = &exam->runner->plan.capacity;
    widest = LESSER(widest, LESSER(capacity->rows, capacity->sequence_pages * PAGE_TOKENS));
    widest = LESSER(widest, is_head(exam, question->op) ? capacity->outputs : widest);
    grade->op = question->op;
    grade->width = 1;
    if (!mark_single_rows(exam, question, grade, error))
        return false;
    for (uint32_t bucket = 1; exam->gpu && grade->passed && grade->width < widest; bucket++) {
        uint32_t proven = grade->width;
        grade->width = LESSER(bucket_widths[bucket], widest);
        if (!mark_width(exam, question->op, proven, grade, error))
            return false;
    }
    return true;
}

bool exam_take(struct exam *exam, struct grade *grade, struct error *error)
{
    *grade = (struct grade){.passed = true};
    while (grade->passed && grade->op_count < exam->question_count)
        if (!mark(exam, &exam->questions[grade->op_count++], STEP_ROWS_MAX, grade, error))
            return false;
    return true;
}

bool exam_retake(struct exam *exam, struct grade failed, bool *passed, struct error *error)
{
    struct grade grade = {.passed = true};
    bool ran = mark(exam, &exam->questions[failed.op_count - 1], failed.width, &grade, error);
    *passed = grade.passed;
    return ran;
}

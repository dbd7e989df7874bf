#include "runtime/check/rig.h"

#include "runtime/base/clock.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

enum {
    LAYER_OPS = 24, // enough weights of each shape to overflow a GPU's caches
    STREAMS = 16,
    DEPTH = 1000, // tokens that a typical stream has behind it
    SEQUENCE_PAGES = DIVIDE_UP(DEPTH + STEP_ROWS_MAX, PAGE_TOKENS),
    ROUNDS = 5,
    REPEATS_MAX = 96,
};

static const double WARM_SECONDS_MAX = 0.5;
static const double RACE_SECONDS = 0.002; // of one entry in one round, against a submission's cost

// Quantised activations move logits by a few percent, and a faulty kernel by about their size.
static const double ERROR_MAX = 0.25;

static const struct capacity CAPACITY = {.slots = STREAMS,
                                         .pages = STREAMS * SEQUENCE_PAGES,
                                         .sequence_pages = SEQUENCE_PAGES,
                                         .rows = STEP_ROWS_MAX,
                                         .outputs = RIG_OUTPUTS};

// A step, with what it points to.
struct scene {
    struct step step;
    struct run runs[STREAMS];
    uint32_t pages[STREAMS * SEQUENCE_PAGES], output_rows[RIG_OUTPUTS];
};

// `streams` runs of one row each, but for the last, which takes the rest. The last rows are
// outputs.
static void set_scene(struct scene *scene, const uint32_t *tokens, uint32_t streams,
                      uint32_t position, uint32_t rows, uint32_t outputs)
{
    for (uint32_t i = 0; i < COUNT_OF(scene->pages); i++)
        scene->pages[i] = i;
    for (uint32_t i = 0; i < streams; i++)
        scene->runs[i] = (struct run){i, position, i + 1 < streams ? 1 : rows - i,
                                      .pages = &scene->pages[(size_t)i * SEQUENCE_PAGES]};
    for (uint32_t i = 0; i < outputs; i++)
        scene->output_rows[i] = rows - outputs + i;
    scene->step = (struct step){streams, scene->runs, rows, tokens, outputs, scene->output_rows};
}

static bool run_reference(struct rig *rig, struct error *error)
{
    const struct executor_options options = {.threads = rig->executor->threads};
    struct executor *reference = reference_executor_open(&options, error);
    if (!reference)
        return false;
    struct scene scene;
    set_scene(&scene, rig->tokens, 1, 0, RIG_JUDGED, RIG_JUDGED);
    const struct capacity capacity = {1, 1, 1, RIG_JUDGED, RIG_JUDGED, 0};
    bool done = reference->methods->load(reference, &rig->ops, &capacity, error) &&
                reference->methods->forward(reference, &scene.step, error);
    for (uint32_t i = 0; done && i < RIG_JUDGED; i++)
        done = reference->methods->read_logits(
            reference, i, rig->expected + (size_t)i * rig->ops.vocabulary, error);
    reference->methods->close(reference);
    return done;
}

bool rig_open(struct rig *rig, struct executor *executor, const struct op_list *ops,
              struct care *care, struct error *error)
{
    struct gpu_executor *own = gpu_executor_of(executor);
    *rig = (struct rig){own, care, pool_start(&own->arena, own->threads), *ops};
    rig->ops.count = LESSER(ops->count, LAYER_OPS + 2);
    struct op *kept = TAKE(&own->arena, struct op, rig->ops.count);
    for (uint32_t i = 0; i < rig->ops.count; i++)
        kept[i] = ops->ops[i + 1 < rig->ops.count ? i : ops->count - 1];
    rig->ops.ops = kept;
    own->method.exact = ops_are_exact(ops);
    rig->anchors = TAKE(&own->arena, struct anchor, STEP_ROWS_MAX);
    rig->expected = TAKE(&own->arena, float, (size_t)RIG_JUDGED * ops->vocabulary);
    for (uint32_t i = 0; i < STEP_ROWS_MAX; i++)
        rig->tokens[i] = draw_mix(i + 1) % ops->vocabulary;
    for (uint32_t i = 0; i < RIG_ENTRIES_MAX; i++) {
        rig->lists[i] = gpu_list_create(own->gpu, error);
        if (!rig->lists[i])
            return false;
    }
    rig->gauge = gpu_list_create(own->gpu, error);
    return rig->gauge && run_reference(rig, error);
}

void rig_close(struct rig *rig)
{
    pool_stop(rig->pool);
}

bool rig_load(struct rig *rig, struct error *error)
{
    struct gpu_executor *own = rig->executor;
    gpu_free_all(own->gpu);
    rig->gauge_seconds = 0;
    return layout_place(&own->layout, &own->arena, own->gpu, &own->method, &rig->ops, &CAPACITY,
                        error) &&
           layout_upload(&own->layout, own->gpu, rig->pool, &own->method, error);
}

static struct launcher launcher_for(struct rig *rig, struct gpu_list *list, uint32_t width)
{
    struct gpu_executor *own = rig->executor;
    if (list)
        gpu_list_begin(list);
    return (struct launcher){own->gpu, list, &own->method, &own->layout, width};
}

static bool run_list(struct rig *rig, struct gpu_list *list, struct error *error)
{
    return gpu_submit(list, error) && gpu_wait(rig->executor->gpu, error);
}

static bool show_scene(struct rig *rig, const struct scene *scene, struct error *error)
{
    struct gpu_executor *own = rig->executor;
    for (uint32_t i = 0; i < scene->step.run_count; i++)
        own->slots[i].settled = scene->runs[i].position;
    describe_step(&own->layout, own->method.arithmetic.spread, own->slots, &scene->step);
    gpu_list_begin(rig->lists[0]);
    gpu_copy(rig->lists[0], own->layout.step, own->layout.host_step, own->layout.offsets.end);
    return gpu_list_end(rig->lists[0], error) && run_list(rig, rig->lists[0], error);
}

// A wide step goes an op at a time, to stay clear of the kernel's job timeout.
static bool run_scene(struct rig *rig, const struct scene *scene, struct error *error)
{
    const struct layout *layout = &rig->executor->layout;
    uint32_t rows = scene->step.row_count, outputs = scene->step.output_count;
    uint32_t count = layout->ops->count, together = rows > 1 ? 1 : count;
    if (!show_scene(rig, scene, error))
        return false;
    for (uint32_t first = 0; first < count; first += together) {
        for (int recording = 0; recording < 2; recording++) {
            struct launcher launcher = launcher_for(rig, recording ? rig->lists[0] : NULL, rows);
            for (const struct placed_op *op = &layout->placed[first];
                 op < &layout->placed[first + together]; op++) {
                launcher.width = op->op->kind == OP_HEAD ? outputs : rows;
                launch_op(&launcher, op);
            }
            if (!gpu_compile(launcher.gpu, rig->pool, error))
                return false;
        }
        if (!gpu_list_end(rig->lists[0], error) || !run_list(rig, rig->lists[0], error))
            return false;
    }
    return true;
}

// Leaves the logits in the window.
static bool note_logits(struct rig *rig, uint32_t output, struct anchor *noted, struct error *error)
{
    struct gpu_executor *own = rig->executor;
    size_t bytes = sizeof(float) * own->layout.ops->vocabulary;
    if (!gpu_download(own->gpu, layout_logits(&own->layout, output), bytes, error))
        return false;
    *noted = (struct anchor){XXH3_64bits(gpu_window(own->gpu), bytes)};
    memcpy(noted->first, gpu_window(own->gpu), LESSER(bytes, sizeof noted->first));
    return true;
}

static bool is_near(const float *values, const float *expected, uint32_t count)
{
    double errors = 0, squares = 0;
    for (uint32_t i = 0; i < count; i++) {
        errors += pow(values[i] - expected[i], 2);
        squares += pow(expected[i], 2);
    }
    return errors <= ERROR_MAX * ERROR_MAX * squares;
}

static bool run_row(struct rig *rig, uint32_t position, struct anchor *noted, struct error *error)
{
    struct scene scene;
    set_scene(&scene, &rig->tokens[position], 1, position, 1, 1);
    return run_scene(rig, &scene, error) && note_logits(rig, 0, noted, error);
}

bool rig_judge(struct rig *rig, bool *right, struct error *error)
{
    *right = true;
    for (uint32_t position = 0; *right && position < RIG_JUDGED; position++) {
        struct anchor noted;
        if (!run_row(rig, position, &noted, error))
            return false;
        *right =
            is_near(gpu_window(rig->executor->gpu),
                    rig->expected + (size_t)position * rig->ops.vocabulary, rig->ops.vocabulary);
    }
    return true;
}

bool rig_anchor(struct rig *rig, struct error *error)
{
    for (uint32_t position = 0; position < STEP_ROWS_MAX; position++)
        if (!run_row(rig, position, &rig->anchors[position], error))
            return false;
    return true;
}

// Earlier rows of a wide step reach its last ones through attention and the recurrent state.
bool rig_check(struct rig *rig, uint32_t width, bool *right, struct error *error)
{
    uint32_t outputs = LESSER(width, RIG_OUTPUTS);
    struct scene scene;
    set_scene(&scene, rig->tokens, 1, 0, width, outputs);
    if (!run_scene(rig, &scene, error))
        return false;
    *right = true;
    for (uint32_t i = 0; i < outputs; i++) {
        const struct anchor *anchor = &rig->anchors[width - outputs + i];
        struct anchor noted;
        if (!note_logits(rig, i, &noted, error))
            return false;
        *right &= rig->executor->method.exact ? noted.hash == anchor->hash
                                              : is_near(noted.first, anchor->first, RIG_NOTED);
    }
    return true;
}

static const struct placed_op *first_with_experts(const struct layout *layout)
{
    const struct placed_op *op = layout->placed;
    while (op->op->kind != OP_EXPERTS)
        op++;
    return op;
}

// The mean falls a little below the width, so that most experts do not pass it.
uint32_t rig_step_width(const struct rig *rig, struct subject subject, uint32_t width)
{
    if (subject.routed != ROUTED_YES || width == 1)
        return width;
    const struct experts *experts = &first_with_experts(&rig->executor->layout)->op->experts;
    uint32_t rows = (width == 2 ? 3 : 3 * width) * experts->count / (4 * experts->used);
    return bucket_widths[bucket_of(LESSER(GREATER(rows, width), STEP_ROWS_MAX))];
}

// SIDE_COUNT if the op has no such product.
static enum side side_with(const struct placed_op *op, struct subject subject)
{
    enum side side = 0;
    for (; side < SIDE_COUNT; side++) {
        FOR_EACH_BANK (bank, &op->sides[side]) {
            struct subject own = subject_of(bank);
            if (memcmp(&own, &subject, sizeof own) == 0)
                return side;
        }
    }
    return side;
}

// Returns whether the op has a part in the subject.
static bool launch_subject(const struct launcher *launcher, const struct placed_op *op,
                           struct subject subject)
{
    enum op_kind kind = op->op->kind;
    if (kind == OP_EMBED ||
        (kind == OP_HEAD && (subject.topic == TOPIC_ARITHMETIC || launcher->width > RIG_OUTPUTS)))
        return false;
    if (subject.topic == TOPIC_ARITHMETIC) {
        launch_op(launcher, op);
        return true;
    }
    if (subject.topic == TOPIC_ATTENTION && kind == OP_ATTENTION)
        launch_attention(launcher, op);
    else if (subject.topic == TOPIC_DELTA_NET && kind == OP_DELTA_NET)
        launch_delta_net(launcher, op);
    else if (side_with(op, subject) != SIDE_COUNT)
        launch_products(launcher, op, side_with(op, subject));
    else
        return false;
    launch_barrier(launcher);
    return true;
}

// Goes round the layers, so that each launch finds its weights in memory and not in a cache.
static void launch_laps(struct launcher launcher, struct subject subject, uint32_t repeats)
{
    const struct layout *layout = launcher.layout;
    launch_op(&launcher, layout->placed);
    if (subject.routed == ROUTED_YES) // its route serves all laps
        launch_op(&launcher, first_with_experts(layout));
    for (uint32_t i = 0, done = 0; done < repeats && (done || i < layout->ops->count); i++)
        done += launch_subject(&launcher, &layout->placed[i % layout->ops->count], subject);
}

static bool time_entries(struct rig *rig, struct race *race, uint32_t count, uint32_t repeats,
                         struct error *error)
{
    for (uint32_t i = 0; i < count; i++) {
        race->apply(race->context, i);
        launch_laps(launcher_for(rig, rig->lists[i], race->width), race->subject, repeats);
        if (!gpu_list_end(rig->lists[i], error))
            return false;
        race->seconds[i] = INFINITY;
    }
    // Noise only ever adds time, so each entry's best round counts. The hopeless run twice.
    double best = INFINITY;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        for (uint32_t i = 0; i < count; i++) {
            if (round > 1 && race->seconds[i] > 1.25 * best)
                continue;
            double start = clock_seconds();
            if (!run_list(rig, rig->lists[i], error))
                return false;
            race->seconds[i] = fmin(race->seconds[i], (clock_seconds() - start) / repeats);
            best = fmin(best, race->seconds[i]);
        }
    }
    return true;
}

static bool record_gauge(struct rig *rig, struct error *error)
{
    for (int recording = 0; recording < 2; recording++) {
        struct launcher launcher = launcher_for(rig, recording ? rig->gauge : NULL, 8);
        for (int i = 0; i < 32; i++) {
            launch_products(&launcher, &launcher.layout->placed[1], SIDE_IN);
            launch_barrier(&launcher);
        }
        if (!gpu_compile(launcher.gpu, rig->pool, error))
            return false;
    }
    return gpu_list_end(rig->gauge, error);
}

// A GPU lowers its clock while it waits for the compiler, and is slow to raise it again.
static bool warm_up(struct rig *rig, struct error *error)
{
    bool first = rig->gauge_seconds == 0;
    if (rig->executor->method.features.software)
        return true;
    if (first && !record_gauge(rig, error))
        return false;
    double best = INFINITY, end = clock_seconds() + WARM_SECONDS_MAX;
    for (double start; (start = clock_seconds()) < end && best > 1.1 * rig->gauge_seconds;) {
        if (!run_list(rig, rig->gauge, error))
            return false;
        best = fmin(best, clock_seconds() - start);
    }
    // A hot GPU never gets back to its best, so the mark follows it.
    rig->gauge_seconds =
        first || best > 1.1 * rig->gauge_seconds ? best : fmin(best, rig->gauge_seconds);
    return true;
}

bool rig_race(struct rig *rig, struct race *race, struct error *error)
{
    // A whole step is timed by whole rounds of its layers: eight ops hold every kind.
    uint32_t least = race->subject.topic == TOPIC_ARITHMETIC ? 8 : 1;
    for (uint32_t i = 0; i < race->count; i++) {
        race->apply(race->context, i);
        launch_laps(launcher_for(rig, NULL, race->width), race->subject, REPEATS_MAX);
    }
    uint32_t outputs = LESSER(race->width, RIG_OUTPUTS);
    struct scene scene;
    set_scene(&scene, rig->tokens, race->width > RIG_OUTPUTS ? 1 : LESSER(race->width, STREAMS),
              DEPTH, race->width, outputs);
    if (!gpu_compile(rig->executor->gpu, rig->pool, error) || !show_scene(rig, &scene, error))
        return false;
    double started = clock_seconds();
    if (!warm_up(rig, error) || !time_entries(rig, race, 1, least, error))
        return false;
    double wanted = fmin(2 * RACE_SECONDS / race->seconds[0], REPEATS_MAX);
    bool timed = time_entries(rig, race, race->count, ROUND_UP((uint32_t)wanted + 1, least), error);
    care_rest(rig->care, started);
    return timed;
}

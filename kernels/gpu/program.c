#include "kernels/gpu/program.h"

const uint32_t bucket_widths[BUCKET_COUNT] = {1,  2,  3,  4,  6,   8,   12,           16,
                                              24, 32, 48, 64, 128, 256, STEP_ROWS_MAX};

static const double PART_SECONDS = 0.2;

// A narrow step is bound by memory, and takes about as long as one of this width.
enum { MEMORY_BOUND_WIDTH = 8 };
// Attention does this many times fewer multiply-adds a second than the products do.
enum { ATTENTION_SLOWNESS = 4 };

static double seconds_for(const struct launcher *launcher, double multiply_adds)
{
    return multiply_adds / (1e9 * launcher->method->arithmetic.gigamacs);
}

static double expert_seconds(const struct launcher *launcher, const struct op *op)
{
    return seconds_for(launcher, 3.0 * op->experts.down.inputs * op->experts.down.outputs);
}

// Of the products, for one row.
static double row_seconds(const struct launcher *launcher, const struct op *op)
{
    return seconds_for(launcher, (double)op->in.inputs * op->in.outputs +
                                     (double)op->out.inputs * op->out.outputs) +
           (op->kind == OP_EXPERTS ? op->experts.used * expert_seconds(launcher, op) : 0);
}

// Of attention, for one row and one position.
static double reach_seconds(const struct launcher *launcher, const struct op *op)
{
    return seconds_for(launcher, 2.0 * ATTENTION_SLOWNESS * op->out.inputs);
}

// For the longest context that the plan allows.
static double predicted_seconds(const struct launcher *launcher, const struct op *op)
{
    if (op->kind == OP_EMBED)
        return 0;
    double seconds = row_seconds(launcher, op) * GREATER(launcher->width, MEMORY_BOUND_WIDTH);
    if (op->kind == OP_EXPERTS) // each expert that is chosen at all must be read
        seconds += expert_seconds(launcher, op) * MEMORY_BOUND_WIDTH *
                   LESSER(launcher->width * op->experts.used, op->experts.count);
    if (op->kind == OP_ATTENTION)
        seconds += reach_seconds(launcher, op) * launcher->width * PAGE_TOKENS *
                   launcher->layout->capacity.sequence_pages;
    return seconds;
}

// A submission is never less than one op, so only fewer rows can shorten a deep attention.
void program_predict(const struct launcher *launcher, struct executor *executor)
{
    executor->row_seconds = 0;
    for (const struct op *op = launcher->layout->ops->ops + 1; op->kind != OP_HEAD; op++) {
        executor->row_seconds += row_seconds(launcher, op);
        if (op->kind == OP_ATTENTION)
            executor->reach_max = (uint64_t)(PART_SECONDS / reach_seconds(launcher, op));
    }
}

static bool begin(struct launcher *launcher, struct gpu_list **list, struct error *error)
{
    launcher->list = *list = gpu_list_create(launcher->gpu, error);
    if (*list)
        gpu_list_begin(*list);
    return *list;
}

static bool record_layers(struct bucket *bucket, struct launcher launcher, struct error *error)
{
    const struct layout *layout = launcher.layout;
    if (!begin(&launcher, &bucket->parts[bucket->part_count++], error))
        return false;
    uint64_t pages =
        (uint64_t)LESSER(launcher.width, layout->capacity.slots) * layout->capacity.sequence_pages;
    gpu_copy(launcher.list, layout->step, layout->host_step,
             layout->offsets.pages + pages * sizeof(uint32_t));
    double seconds = 0;
    for (const struct placed_op *op = layout->placed; op->op->kind != OP_HEAD; op++) {
        double more = predicted_seconds(&launcher, op->op);
        if (seconds > 0 && seconds + more > PART_SECONDS) {
            if (!gpu_list_end(launcher.list, error) ||
                !begin(&launcher, &bucket->parts[bucket->part_count++], error))
                return false;
            seconds = 0;
        }
        launch_op(&launcher, op);
        seconds += more;
    }
    return gpu_list_end(launcher.list, error);
}

static bool record_outputs(struct bucket *bucket, struct launcher launcher, struct error *error)
{
    if (!begin(&launcher, &bucket->head, error))
        return false;
    launch_op(&launcher, &launcher.layout->placed[launcher.layout->ops->count - 1]);
    if (!gpu_list_end(bucket->head, error) || !begin(&launcher, &bucket->sampling, error))
        return false;
    launch_sampling(&launcher);
    return gpu_list_end(bucket->sampling, error);
}

uint32_t bucket_width(uint32_t bucket, uint32_t most)
{
    return (bucket ? bucket_widths[bucket - 1] : 0) < most ? LESSER(bucket_widths[bucket], most)
                                                           : 0;
}

static void require_pipelines(struct launcher launcher)
{
    const struct layout *layout = launcher.layout;
    for (uint32_t i = 0; i < BUCKET_COUNT; i++) {
        for (uint32_t n = 0; n < layout->ops->count; n++) {
            bool head = layout->ops->ops[n].kind == OP_HEAD;
            launcher.width =
                bucket_width(i, head ? layout->capacity.outputs : layout->capacity.rows);
            if (launcher.width)
                launch_op(&launcher, &layout->placed[n]);
        }
    }
    launch_sampling(&launcher);
}

bool program_record(struct program *program, struct arena *arena, struct pool *pool,
                    struct launcher launcher, struct error *error)
{
    const struct layout *layout = launcher.layout;
    require_pipelines(launcher);
    if (!gpu_compile(launcher.gpu, pool, error))
        return false;
    for (uint32_t i = 0; i < BUCKET_COUNT; i++) {
        struct bucket *bucket = &program->buckets[i];
        *bucket = (struct bucket){.parts = TAKE(arena, struct gpu_list *, layout->ops->count)};
        launcher.width = bucket_width(i, layout->capacity.rows);
        if (launcher.width && !record_layers(bucket, launcher, error))
            return false;
        launcher.width = bucket_width(i, layout->capacity.outputs);
        if (launcher.width && !record_outputs(bucket, launcher, error))
            return false;
    }
    return true;
}

uint32_t bucket_of(uint32_t width)
{
    uint32_t i = 0;
    while (bucket_widths[i] < width)
        i++;
    return i;
}

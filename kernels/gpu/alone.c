#include "kernels/gpu/alone.h"

#include <string.h>

// Returns the address of the residual stream that results.
static uint64_t launch_pair(struct launcher launcher, const struct step *step, uint32_t index)
{
    const struct layout *layout = launcher.layout;
    const struct placed_op *op = &layout->placed[index];
    struct placed_op embedding = *layout->placed;
    embedding.residual = op->earlier_residual;
    launcher.width = bucket_width(bucket_of(step->row_count), layout->capacity.rows);
    launch_op(&launcher, &embedding);
    if (step->output_count)
        launcher.width = bucket_width(bucket_of(step->output_count), layout->capacity.outputs);
    if (index)
        launch_op(&launcher, op);
    if (op->op->kind != OP_EXPERTS)
        return op->residual;

    // The next layer's first launch adds the experts' results. Before the head, the op stands in.
    struct placed_op next = op[1];
    if (next.op->kind == OP_HEAD) {
        next.op = op->op;
        memcpy(next.sides, op->sides, sizeof next.sides);
    }
    launch_feeds(&launcher, &next, SIDE_IN);
    launch_feeds(&launcher, &next, SIDE_GATE_UP);
    launch_barrier(&launcher);
    return next.residual;
}

// An op that follows experts then adds nothing: every choice is of a row of zeros.
static bool clear_choices(struct gpu_executor *self, uint32_t count, struct error *error)
{
    const struct layout *layout = &self->layout;
    uint64_t choices = 2 * sizeof(uint32_t) * count, row = sizeof(float) * layout->ops->width;
    memset(gpu_window(self->gpu), 0, GREATER(choices, row));
    return gpu_upload(self->gpu, layout->choices, choices, error) &&
           gpu_upload(self->gpu, layout->expert_results, row, error);
}

static bool read_streams(struct gpu_executor *self, uint64_t from, uint32_t rows, float *streams,
                         struct error *error)
{
    uint64_t total = sizeof *streams * rows * self->layout.ops->width;
    for (uint64_t done = 0; done < total; done += GPU_WINDOW_BYTES) {
        uint64_t bytes = LESSER(total - done, GPU_WINDOW_BYTES);
        if (!gpu_download(self->gpu, from + done, bytes, error))
            return false;
        memcpy((char *)streams + done, gpu_window(self->gpu), bytes);
    }
    return true;
}

bool alone_run(struct gpu_executor *self, struct pool *pool, const struct step *step,
               uint32_t index, float *streams, struct error *error)
{
    const struct layout *layout = &self->layout;
    struct launcher launcher = {.gpu = self->gpu, .method = &self->method, .layout = layout};
    uint64_t residual = launch_pair(launcher, step, index);
    uint32_t choices = step->row_count * layout->placed[index].earlier_choices;
    launcher.list = self->spare = self->spare ? self->spare : gpu_list_create(self->gpu, error);
    if (!launcher.list || !gpu_compile(self->gpu, pool, error) ||
        (choices && !clear_choices(self, choices, error)))
        return false;
    describe_step(layout, self->method.arithmetic.spread, self->slots, step);
    self->output_count = step->output_count;
    gpu_list_begin(launcher.list);
    gpu_copy(launcher.list, layout->step, layout->host_step, layout->offsets.end);
    launch_pair(launcher, step, index);
    return gpu_list_end(launcher.list, error) && gpu_submit(launcher.list, error) &&
           gpu_wait(self->gpu, error) &&
           (step->output_count || read_streams(self, residual, step->row_count, streams, error));
}

void alone_unload(struct gpu_executor *self)
{
    gpu_free_lists(self->gpu);
    gpu_free_all(self->gpu);
    self->spare = NULL;
}

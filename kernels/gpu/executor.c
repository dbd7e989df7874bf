// Runs whole steps on the GPU: the host describes a step, submits recorded lists and reads tokens.
#include "kernels/gpu/executor.h"

#include "board/board.h"
#include "kernels/gpu/stored.h"

#include <string.h>
#include <xxhash.h>

static struct footprint measure(const struct executor *executor, const struct op_list *ops,
                                const struct capacity *capacity)
{
    return layout_measure(&((const struct gpu_executor *)executor)->method, ops, capacity);
}

static bool record(struct gpu_executor *self, struct pool *pool, struct error *error)
{
    char cache[PATH_MAX];
    snprintf(cache, sizeof cache, "%s/pipelines.cache", self->state_dir);
    if (*self->state_dir)
        gpu_cache_load(self->gpu, cache, shaders_hash());
    struct launcher launcher = {.gpu = self->gpu, .method = &self->method, .layout = &self->layout};
    if (!program_record(&self->program, &self->arena, pool, launcher, error))
        return false;
    gpu_cache_save(self->gpu, cache, shaders_hash());
    const struct profile *profile = &self->method.profile;
    self->executor.recipe = XXH3_64bits(profile->rules, profile->rule_count * sizeof(struct rule));
    program_predict(&launcher, &self->executor);
    return true;
}

static bool load(struct executor *executor, const struct op_list *ops,
                 const struct capacity *capacity, struct error *error)
{
    struct gpu_executor *self = gpu_executor_of(executor);
    const struct method *method = &self->method;
    self->method.exact = ops_are_exact(ops);
    struct pool *pool = pool_start(&self->arena, self->threads);
    bool loaded =
        layout_place(&self->layout, &self->arena, self->gpu, method, ops, capacity, error) &&
        record(self, pool, error) &&
        (!self->before_upload || self->before_upload(self->hook_context, pool, error)) &&
        layout_upload(&self->layout, self->gpu, pool, method, error);
    pool_stop(pool);
    return loaded;
}

static bool wait_for_gpu(struct executor *executor, struct error *error)
{
    return gpu_wait(gpu_executor_of(executor)->gpu, error);
}

static bool forward(struct executor *executor, const struct step *step, struct error *error)
{
    struct gpu_executor *self = gpu_executor_of(executor);
    if (!gpu_wait(self->gpu, error))
        return false;
    describe_step(&self->layout, self->method.arithmetic.spread, self->slots, step);
    self->output_count = step->output_count;
    const struct bucket *bucket = &self->program.buckets[bucket_of(step->row_count)];
    for (uint32_t i = 0; i < bucket->part_count; i++)
        if (!gpu_submit(bucket->parts[i], error))
            return false;
    return !step->output_count ||
           gpu_submit(self->program.buckets[bucket_of(step->output_count)].head, error);
}

static bool read_logits(struct executor *executor, uint32_t output, float *logits,
                        struct error *error)
{
    _Static_assert(VOCABULARY_MAX * sizeof *logits <= GPU_WINDOW_BYTES, "a row fits the window");
    struct gpu_executor *self = gpu_executor_of(executor);
    uint32_t vocabulary = self->layout.ops->vocabulary;
    if (!gpu_download(self->gpu, layout_logits(&self->layout, output), vocabulary * sizeof *logits,
                      error))
        return false;
    memcpy(logits, gpu_window(self->gpu), vocabulary * sizeof *logits);
    return true;
}

static bool sample(struct executor *executor, const struct draw *draws, uint32_t *tokens,
                   struct error *error)
{
    struct gpu_executor *self = gpu_executor_of(executor);
    uint32_t count = self->output_count;
    describe_draws(&self->layout, draws, count);
    if ((count && !gpu_submit(self->program.buckets[bucket_of(count)].sampling, error)) ||
        !gpu_wait(self->gpu, error))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        tokens[i] = self->layout.tokens[i];
        if (tokens[i] >= self->layout.ops->vocabulary)
            return FAIL(error, "the model gave logits that are not finite");
    }
    return true;
}

static bool probe(struct executor *executor, struct error *error)
{
    struct gpu_executor *self = gpu_executor_of(executor);
    return gpu_download(self->gpu, self->layout.logits, sizeof(float), error);
}

static void close_executor(struct executor *executor)
{
    struct gpu_executor *self = gpu_executor_of(executor);
    if (self->gpu)
        gpu_close(self->gpu);
    arena_free(&self->arena);
}

// On an AMD board Vulkan's heap sizes are not limits, so sysfs is asked where it knows the card.
static uint64_t memory_of(const struct gpu_features *features)
{
    struct card card;
    struct error unknown;
    uint64_t bytes;
    if (features->software)
        return 0;
    if (card_find(&card, "", features->pci_vendor, features->pci_device, &unknown) &&
        card_memory_budget(&card, features->integrated, &bytes, &unknown))
        return bytes;
    return features->heap_bytes - features->heap_bytes / 16; // the rest is for the driver
}

bool gpu_executor_use(struct gpu_executor *self, const char *name, const char *text,
                      struct error *error)
{
    if (!profile_parse(&self->method.profile, name, text, error))
        return FAIL_IN(error, "profile %s", name);
    method_settle(&self->method, self->without_dot);
    return true;
}

void gpu_executor_set_arithmetic(struct gpu_executor *self, struct arithmetic arithmetic)
{
    struct profile *profile = &self->method.profile;
    for (uint32_t i = 0; i < profile->rule_count; i++)
        if (profile->rules[i].topic == TOPIC_ARITHMETIC)
            profile->rules[i].choice.arithmetic = arithmetic;
    method_settle(&self->method, self->without_dot);
}

static bool choose_method(struct gpu_executor *self, const struct executor_options *options,
                          struct error *error)
{
    struct gpu_features *features = &self->method.features;
    if (self->gpu)
        *features = *gpu_features(self->gpu);
    if (options->without_matrix)
        features->core_side = features->core_depth = 0;
    const char *name = options->board ? options->board
                       : features->software
                           ? "software"
                           : board_with_id(features->pci_vendor, features->pci_device)->name;
    const char *text = profile_text(name);
    if (!text)
        return FAIL(error, "there is no profile '%s'", name);
    if (!gpu_executor_use(self, name, text, error))
        return false;
    if (options->ops && options->state_dir)
        stored_adopt(self, options->ops);
    return true;
}

struct executor *gpu_executor_open(const struct executor_options *options, struct error *error)
{
    static const struct executor_methods methods = {
        measure, load, forward, wait_for_gpu, read_logits, sample, close_executor, probe};
    struct arena arena = {0};
    struct gpu_executor *self = TAKE(&arena, struct gpu_executor, 1);
    self->arena = arena;
    self->executor.methods = &methods;
    self->threads = options->threads;
    self->without_dot = options->without_dot;
    snprintf(self->state_dir, sizeof self->state_dir, "%s",
             options->state_dir ? options->state_dir : "");
    self->gpu = options->measure_only ? NULL : gpu_open(options->software_gpu, error);
    if ((!self->gpu && !options->measure_only) || !choose_method(self, options, error)) {
        close_executor(&self->executor);
        return NULL;
    }
    const struct gpu_features *features = &self->method.features;
    snprintf(self->executor.device, sizeof self->executor.device, "%.80s, profile %s",
             features->name, self->method.profile.name);
    self->executor.memory_bytes = self->gpu ? memory_of(features) : 0;
    self->executor.shares_ram = features->integrated;
    self->executor.pci_vendor = features->pci_vendor;
    self->executor.pci_device = features->pci_device;
    return &self->executor;
}

// Each pipeline leaves a file in the folder that FAKE_GPU_LISTINGS names, named after its shader
// and constants: the driver's statistics, an empty line, and ACO's final program. One that has a
// file already is not compiled again. What a step would launch goes to standard output, in place of
// the driver. FAKE_GPU_WIDTHS, such as " 1 8 ", leaves out the steps of all other widths.
// FAKE_GPU_PROFILE holds the text of the profile.
#include "kernels/gpu/launch.h"
#include "runtime/gpu/state.h"

#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NAME_BYTES = 256, STATISTICS_MAX = 64, FORMS = 3 };

__typeof__(gpu_require) __real_gpu_require;
__typeof__(gpu_compile) __real_gpu_compile;
__typeof__(launch_op) __real_launch_op;
__typeof__(launch_sampling) __real_launch_sampling;

static PFN_vkCreateComputePipelines create_plainly;

// Constants that are zero are left out.
static const char *name_of(const struct gpu_variant *variant)
{
    static char name[NAME_BYTES];
    int used = snprintf(name, NAME_BYTES, "%s THREADS=%u", variant->shader->name, variant->threads);
    const uint32_t *value = variant->constants;
    for (const char *at = variant->shader->constant_names; *at; at = strchr(at, ' ') + 1, value++) {
        if (*value)
            used += snprintf(name + used, (size_t)(NAME_BYTES - used), " %.*s=%u",
                             (int)strcspn(at, " "), at, *value);
        assert(used < NAME_BYTES);
    }
    return name;
}

static const char *path_of(const struct gpu_variant *variant)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("FAKE_GPU_LISTINGS"), name_of(variant));
    return path;
}

static VkResult create_capturing(VkDevice device, VkPipelineCache cache, uint32_t count,
                                 const VkComputePipelineCreateInfo *infos,
                                 const VkAllocationCallbacks *allocator, VkPipeline *pipelines)
{
    assert(count == 1);
    VkComputePipelineCreateInfo info = *infos;
    info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
                  VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
    return create_plainly(device, cache, 1, &info, allocator, pipelines);
}

// RADV answers these two queries although the program never enabled their extension.
static void write_listing(FILE *file, VkDevice device, VkPipeline pipeline)
{
    const VkPipelineExecutableInfoKHR shader = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, .pipeline = pipeline};
    VkPipelineExecutableStatisticKHR statistics[STATISTICS_MAX] = {0};
    uint32_t count = STATISTICS_MAX;
    vkGetPipelineExecutableStatisticsKHR(device, &shader, &count, statistics);
    for (uint32_t i = 0; i < count; i++)
        fprintf(file, "%s: %llu\n", statistics[i].name,
                (unsigned long long)statistics[i].value.u64);

    // With no disassembler, the last form is ACO's own account of the finished code.
    static char text[32 * MIB];
    VkPipelineExecutableInternalRepresentationKHR forms[FORMS] = {
        [FORMS - 1] = {.pData = text, .dataSize = sizeof text}};
    count = FORMS;
    VkResult result =
        vkGetPipelineExecutableInternalRepresentationsKHR(device, &shader, &count, forms);
    assert(result == VK_SUCCESS && count == FORMS);
    fprintf(file, "\n%s", text);
}

const char *__wrap_profile_text(const char *name)
{
    (void)name;
    return getenv("FAKE_GPU_PROFILE");
}

void __wrap_gpu_require(struct gpu *gpu, const struct gpu_variant *variant)
{
    if (access(path_of(variant), F_OK) != 0)
        __real_gpu_require(gpu, variant);
}

bool __wrap_gpu_compile(struct gpu *gpu, struct pool *pool, struct error *error)
{
    if (!create_plainly) {
        create_plainly = vkCreateComputePipelines;
        vkCreateComputePipelines = create_capturing;
    }
    if (!__real_gpu_compile(gpu, pool, error))
        return false;
    for (uint32_t i = 0; i < gpu->pipeline_count; i++) {
        FILE *file = fopen(path_of(&gpu->pipelines[i].variant), "we");
        assert(file);
        write_listing(file, gpu->device, gpu->pipelines[i].handle);
        fclose(file);
    }
    return true;
}

static bool announce(const struct launcher *launcher, bool layer)
{
    const char *wanted = getenv("FAKE_GPU_WIDTHS");
    char width[16];
    snprintf(width, sizeof width, " %u ", launcher->width);
    if (wanted && !strstr(wanted, width))
        return false;
    if (launcher->list)
        printf("%s %u\n", layer ? "layer" : "head", launcher->width);
    return true;
}

void __wrap_launch_op(const struct launcher *launcher, const struct placed_op *op)
{
    if (announce(launcher, op->op->kind != OP_HEAD))
        __real_launch_op(launcher, op);
}

void __wrap_launch_sampling(const struct launcher *launcher)
{
    if (!launcher->list || announce(launcher, false))
        __real_launch_sampling(launcher);
}

void __wrap_gpu_barrier(struct gpu_list *list)
{
    (void)list;
    puts("barrier");
}

void __wrap_gpu_dispatch(struct gpu_list *list, const struct gpu_variant *variant,
                         struct gpu_grid grid, const void *arguments, size_t argument_bytes)
{
    (void)list, (void)grid, (void)argument_bytes;
    const struct product_arguments *product = arguments;
    if (strstr(variant->shader->constant_names, "COLUMNS "))
        printf("product %u %u %u %u %s\n", product->inputs, product->outputs, product->experts,
               product->passes, name_of(variant));
    else
        printf("other %s\n", name_of(variant));
}

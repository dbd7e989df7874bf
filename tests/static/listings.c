// Where the faked machine has a folder `listings`, each pipeline leaves a file in it, named after
// its shader and constants: the driver's statistics, an empty line, and ACO's final program. The
// file `widths` then says which pipelines multiply by ternary weights at each width.
#include "kernels/gpu/shaders.h"
#include "runtime/gpu/state.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 256, STATISTICS_MAX = 64, FORMS = 3 };

bool __real_gpu_compile(struct gpu *gpu, struct pool *pool, struct error *error);
void __real_gpu_dispatch(struct gpu_list *list, const struct gpu_variant *variant,
                         struct gpu_grid grid, const void *arguments, size_t argument_bytes);

static FILE *widths;
static PFN_vkCreateComputePipelines create_plainly;

static FILE *create_listing(const char *name)
{
    char path[2 * NAME_BYTES];
    snprintf(path, sizeof path, "%s/listings/%s", getenv("FAKE_GPU_ROOT"), name);
    return fopen(path, "we");
}

static void name_variant(char *name, const struct gpu_variant *variant)
{
    int used = snprintf(name, NAME_BYTES, "%s THREADS=%u", variant->shader->name, variant->threads);
    const uint32_t *value = variant->constants;
    for (const char *at = variant->shader->constant_names; *at; at = strchr(at, ' ') + 1) {
        used += snprintf(name + used, (size_t)(NAME_BYTES - used), " %.*s=%u",
                         (int)strcspn(at, " "), at, *value++);
        assert(used < NAME_BYTES);
    }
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

bool __wrap_gpu_compile(struct gpu *gpu, struct pool *pool, struct error *error)
{
    if (!widths)
        widths = create_listing("widths");
    if (widths && !create_plainly) {
        setvbuf(widths, NULL, _IOLBF, 0);
        create_plainly = vkCreateComputePipelines;
        vkCreateComputePipelines = create_capturing;
    }
    if (!__real_gpu_compile(gpu, pool, error))
        return false;
    for (uint32_t i = 0; widths && i < gpu->pipeline_count; i++) {
        char name[NAME_BYTES];
        name_variant(name, &gpu->pipelines[i].variant);
        FILE *file = create_listing(name);
        assert(file);
        write_listing(file, gpu->device, gpu->pipelines[i].handle);
        fclose(file);
    }
    return true;
}

void __wrap_gpu_dispatch(struct gpu_list *list, const struct gpu_variant *variant,
                         struct gpu_grid grid, const void *arguments, size_t argument_bytes)
{
    if (widths && strncmp(variant->shader->name, "ternary", strlen("ternary")) == 0) {
        char name[NAME_BYTES];
        name_variant(name, variant);
        fprintf(widths, "%u %s\n", ((const struct product_arguments *)arguments)->columns, name);
    }
    __real_gpu_dispatch(list, variant, grid, arguments, argument_bytes);
}

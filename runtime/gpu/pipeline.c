// Compiles each variant of a shader once.
#include "runtime/base/log.h"
#include "runtime/gpu/state.h"

#include <string.h>

struct gpu_pipeline *gpu_pipeline_find(struct gpu *gpu, const struct gpu_variant *variant)
{
    for (uint32_t i = 0; i < gpu->pipeline_count; i++) {
        const struct gpu_variant *known = &gpu->pipelines[i].variant;
        if (known->shader == variant->shader && known->threads == variant->threads &&
            memcmp(known->constants, variant->constants, sizeof known->constants) == 0)
            return &gpu->pipelines[i];
    }
    return NULL;
}

void gpu_require(struct gpu *gpu, const struct gpu_variant *variant)
{
    if (gpu_pipeline_find(gpu, variant))
        return;
    if (gpu->pipeline_count == GPU_PIPELINES_MAX)
        gpu->too_many_pipelines = true;
    else
        gpu->pipelines[gpu->pipeline_count++].variant = *variant;
}

static VkResult create_pipeline(const struct gpu *gpu, struct gpu_pipeline *pipeline,
                                VkShaderModule module)
{
    uint32_t values[2 + GPU_CONSTANTS_MAX] = {pipeline->variant.threads, gpu->features.subgroup};
    memcpy(values + 2, pipeline->variant.constants, sizeof pipeline->variant.constants);
    VkSpecializationMapEntry entries[COUNT_OF(values)];
    for (uint32_t i = 0; i < COUNT_OF(values); i++)
        entries[i] = (VkSpecializationMapEntry){i, i * sizeof *values, sizeof *values};
    const VkSpecializationInfo constants = {COUNT_OF(values), entries, sizeof values, values};
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = gpu->features.subgroup};
    const VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .pNext = &subgroup,
                  .flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main",
                  .pSpecializationInfo = &constants},
        .layout = gpu->layout};
    return vkCreateComputePipelines(gpu->device, gpu->cache, 1, &info, NULL, &pipeline->handle);
}

static void compile_one(void *context, uint32_t item, uint32_t worker)
{
    (void)worker;
    struct gpu *gpu = context;
    struct gpu_pipeline *pipeline = &gpu->pipelines[gpu->compiled_count + item];
    const VkShaderModuleCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = pipeline->variant.shader->bytes,
                                           .pCode = pipeline->variant.shader->words};
    VkShaderModule module;
    pipeline->result = vkCreateShaderModule(gpu->device, &info, NULL, &module);
    if (pipeline->result != VK_SUCCESS)
        return;
    pipeline->result = create_pipeline(gpu, pipeline, module);
    vkDestroyShaderModule(gpu->device, module, NULL);
}

bool gpu_compile(struct gpu *gpu, struct pool *pool, struct error *error)
{
    if (gpu->too_many_pipelines)
        return FAIL(error, "the model needs more than %d GPU pipelines", GPU_PIPELINES_MAX);
    struct progress progress =
        progress_begin("compiling shaders", gpu->pipeline_count - gpu->compiled_count);
    while (gpu->compiled_count < gpu->pipeline_count) {
        uint32_t batch = LESSER(gpu->pipeline_count - gpu->compiled_count, 8 * pool_size(pool));
        pool_run(pool, compile_one, gpu, batch);
        for (uint32_t i = 0; i < batch; i++) {
            const struct gpu_pipeline *pipeline = &gpu->pipelines[gpu->compiled_count++];
            if (!gpu_check(gpu, pipeline->result, "compile it", error))
                return FAIL_IN(error, "shader %s", pipeline->variant.shader->name);
        }
        progress_advance(&progress, batch);
    }
    return true;
}

bool gpu_pipelines_open(struct gpu *gpu, struct error *error)
{
    const VkPushConstantRange arguments = {VK_SHADER_STAGE_COMPUTE_BIT, 0, GPU_ARGUMENT_BYTES};
    const VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &arguments};
    return gpu_check(gpu, vkCreatePipelineLayout(gpu->device, &info, NULL, &gpu->layout),
                     "prepare for shaders", error);
}

void gpu_pipelines_close(struct gpu *gpu)
{
    for (uint32_t i = 0; i < gpu->pipeline_count; i++)
        vkDestroyPipeline(gpu->device, gpu->pipelines[i].handle, NULL);
    vkDestroyPipelineCache(gpu->device, gpu->cache, NULL);
    vkDestroyPipelineLayout(gpu->device, gpu->layout, NULL);
}

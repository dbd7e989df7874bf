// Records, submits and awaits lists of commands.
#include "runtime/base/clock.h"
#include "runtime/base/pulse.h"
#include "runtime/gpu/state.h"

#include <assert.h>

// A submission is planned to take a fifth of a second; a software driver can take any time.
enum { DEADLINE_MILLISECONDS = 7000, SOFTWARE_DEADLINE_MILLISECONDS = 3600000 };

static const double POLL_SECONDS = 0.0005;

static const VkPipelineStageFlags2 COMPUTE = VK_PIPELINE_STAGE_2_COMPUTE_SHADER_BIT,
                                   COPY = VK_PIPELINE_STAGE_2_COPY_BIT,
                                   HOST = VK_PIPELINE_STAGE_2_HOST_BIT;

static VkAccessFlags2 writes_of(VkPipelineStageFlags2 stages)
{
    return (stages & COMPUTE ? VK_ACCESS_2_SHADER_STORAGE_WRITE_BIT : 0) |
           (stages & COPY ? VK_ACCESS_2_TRANSFER_WRITE_BIT : 0);
}

static VkAccessFlags2 reads_of(VkPipelineStageFlags2 stages)
{
    return (stages & COMPUTE ? VK_ACCESS_2_SHADER_STORAGE_READ_BIT : 0) |
           (stages & COPY ? VK_ACCESS_2_TRANSFER_READ_BIT : 0) |
           (stages & HOST ? VK_ACCESS_2_HOST_READ_BIT : 0);
}

// Naming no more stages than needed matters: on a graphics queue a transfer flushes the colour and
// depth caches too.
static void order(struct gpu_list *list, VkPipelineStageFlags2 before, VkPipelineStageFlags2 after)
{
    const VkMemoryBarrier2 barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER_2,
                                      .srcStageMask = before,
                                      .srcAccessMask = writes_of(before),
                                      .dstStageMask = after,
                                      .dstAccessMask = reads_of(after) | writes_of(after)};
    const VkDependencyInfo info = {.sType = VK_STRUCTURE_TYPE_DEPENDENCY_INFO,
                                   .memoryBarrierCount = 1,
                                   .pMemoryBarriers = &barrier};
    vkCmdPipelineBarrier2(list->commands, &info);
}

static void copy(struct gpu_list *list, uint64_t to, uint64_t from, uint64_t bytes)
{
    const struct gpu_block *target = gpu_block_at(list->gpu, to);
    const struct gpu_block *source = gpu_block_at(list->gpu, from);
    const VkBufferCopy region = {from - source->address, to - target->address, bytes};
    vkCmdCopyBuffer(list->commands, source->buffer, target->buffer, 1, &region);
}

struct gpu_list *gpu_list_create(struct gpu *gpu, struct error *error)
{
    const char *job = "make a list of GPU commands";
    if (gpu->list_count == GPU_LISTS_MAX) {
        error_set(error, "could not %s: %d are the limit; lower --context", job, GPU_LISTS_MAX);
        return NULL;
    }
    struct gpu_list *list = &gpu->lists[gpu->list_count++];
    list->gpu = gpu;
    const VkCommandBufferAllocateInfo commands = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = gpu->command_pool,
        .commandBufferCount = 1};
    const VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    bool made = gpu_check(gpu, vkAllocateCommandBuffers(gpu->device, &commands, &list->commands),
                          job, error) &&
                gpu_check(gpu, vkCreateFence(gpu->device, &fence, NULL, &list->fence), job, error);
    return made ? list : NULL;
}

void gpu_free_lists(struct gpu *gpu)
{
    while (&gpu->lists[gpu->list_count - 1] != gpu->window_list) {
        struct gpu_list *list = &gpu->lists[--gpu->list_count];
        vkFreeCommandBuffers(gpu->device, gpu->command_pool, 1, &list->commands);
        vkDestroyFence(gpu->device, list->fence, NULL);
        *list = (struct gpu_list){0};
    }
}

void gpu_list_begin(struct gpu_list *list)
{
    assert(!list->in_flight || list->gpu->lost);
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    list->begun = vkBeginCommandBuffer(list->commands, &info);
    list->bound = VK_NULL_HANDLE;
}

void gpu_dispatch(struct gpu_list *list, const struct gpu_variant *variant, struct gpu_grid grid,
                  const void *arguments, size_t argument_bytes)
{
    const struct gpu_pipeline *pipeline = gpu_pipeline_find(list->gpu, variant);
    assert(pipeline && pipeline->handle && argument_bytes <= GPU_ARGUMENT_BYTES);
    if (pipeline->handle != list->bound)
        vkCmdBindPipeline(list->commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->handle);
    list->bound = pipeline->handle;
    vkCmdPushConstants(list->commands, list->gpu->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       (uint32_t)argument_bytes, arguments);
    vkCmdDispatch(list->commands, grid.x, grid.y, grid.z);
}

void gpu_barrier(struct gpu_list *list)
{
    order(list, COMPUTE, COMPUTE);
}

void gpu_copy(struct gpu_list *list, uint64_t to, uint64_t from, uint64_t bytes)
{
    copy(list, to, from, bytes);
    order(list, COPY, COMPUTE | COPY);
}

// The closing barriers also order this list before the next one.
bool gpu_list_end(struct gpu_list *list, struct error *error)
{
    struct gpu *gpu = list->gpu;
    uint64_t witness = gpu->witness_address + (list - gpu->lists) * sizeof(struct gpu_witness);
    order(list, COMPUTE, COMPUTE | COPY | HOST);
    copy(list, witness + offsetof(struct gpu_witness, seen), witness, sizeof(uint32_t));
    order(list, COPY, COPY | HOST);
    VkResult result = list->begun == VK_SUCCESS ? vkEndCommandBuffer(list->commands) : list->begun;
    return gpu_check(gpu, result, "record GPU commands", error);
}

bool gpu_submit(struct gpu_list *list, struct error *error)
{
    struct gpu *gpu = list->gpu;
    VkResult result = VK_ERROR_DEVICE_LOST;
    if (!gpu->lost) {
        assert(!list->in_flight);
        gpu->witnesses[list - gpu->lists].asked = ++gpu->serial;
        gpu->witnesses[list - gpu->lists].seen = ~gpu->serial;
        const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                   .commandBufferCount = 1,
                                   .pCommandBuffers = &list->commands};
        result = vkQueueSubmit(gpu->queue, 1, &info, list->fence);
        list->in_flight = true;
        gpu->flying[gpu->flying_count++] = list;
        gpu->lost = result != VK_SUCCESS;
    }
    return gpu_check(gpu, result, "submit work", error);
}

// In slices, so that watch can tell a wait that has a deadline from a driver that has hung.
static VkResult await_fence(const struct gpu *gpu, const struct gpu_list *list)
{
    int left = gpu->features.software ? SOFTWARE_DEADLINE_MILLISECONDS : DEADLINE_MILLISECONDS;
    VkResult result = VK_TIMEOUT;
    for (; result == VK_TIMEOUT && left > 0; left -= PULSE_MILLISECONDS) {
        result =
            vkWaitForFences(gpu->device, 1, &list->fence, true, PULSE_MILLISECONDS * 1000000ULL);
        pulse_beat();
    }
    return result;
}

// Waking from sleep takes some 35 us. The lists after the first are mostly short, so they are
// polled for a moment instead.
static void poll_briefly(const struct gpu *gpu, const struct gpu_list *list)
{
    double end = clock_seconds() + POLL_SECONDS;
    while (vkGetFenceStatus(gpu->device, list->fence) == VK_NOT_READY && clock_seconds() < end) {
    }
}

bool gpu_wait(struct gpu *gpu, struct error *error)
{
    const char *job = "finish the work";
    if (gpu->lost)
        return gpu_check(gpu, VK_ERROR_DEVICE_LOST, job, error);
    for (uint32_t i = 0; i < gpu->flying_count; i++) {
        struct gpu_list *list = gpu->flying[i];
        const volatile struct gpu_witness *witness = &gpu->witnesses[list - gpu->lists];
        if (i > 0 && !gpu->features.software)
            poll_briefly(gpu, list);
        VkResult result = await_fence(gpu, list);
        if (result == VK_SUCCESS)
            result = vkResetFences(gpu->device, 1, &list->fence);
        gpu->lost = result != VK_SUCCESS || witness->seen != witness->asked;
        if (!gpu_check(gpu, result, job, error))
            return false;
        if (gpu->lost)
            return FAIL(error, "could not %s: the GPU did not write the job's serial number", job);
        list->in_flight = false;
    }
    gpu->flying_count = 0;
    return true;
}

bool gpu_lists_open(struct gpu *gpu, struct error *error)
{
    const VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                          .queueFamilyIndex = gpu->queue_family};
    if (!gpu_check(gpu, vkCreateCommandPool(gpu->device, &info, NULL, &gpu->command_pool),
                   "prepare for GPU commands", error))
        return false;
    gpu->witnesses = gpu_allocate_shared(gpu, GPU_LISTS_MAX * sizeof(struct gpu_witness),
                                         &gpu->witness_address, error);
    return gpu->witnesses;
}

void gpu_lists_close(struct gpu *gpu)
{
    for (uint32_t i = 0; i < gpu->list_count; i++)
        vkDestroyFence(gpu->device, gpu->lists[i].fence, NULL);
    vkDestroyCommandPool(gpu->device, gpu->command_pool, NULL);
}

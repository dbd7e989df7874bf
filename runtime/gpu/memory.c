// Blocks of memory, known to everyone else by device address alone.
#include "runtime/gpu/state.h"

#include <assert.h>

static uint32_t find_type(const struct gpu *gpu, uint32_t allowed, VkMemoryPropertyFlags wanted)
{
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(gpu->physical, &memory);
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++)
        if (allowed >> i & 1 && (memory.memoryTypes[i].propertyFlags & wanted) == wanted)
            return i;
    return UINT32_MAX;
}

static struct gpu_block *create_block(struct gpu *gpu, uint64_t bytes, VkMemoryPropertyFlags wanted,
                                      struct error *error)
{
    const char *job = "take GPU memory";
    if (gpu->block_count == GPU_BLOCKS_MAX || bytes > gpu->features.block_bytes_max) {
        error_set(error, "could not %s: %d pieces of %llu MiB are the limit; lower --context", job,
                  GPU_BLOCKS_MAX, (unsigned long long)(gpu->features.block_bytes_max / MIB));
        return NULL;
    }
    struct gpu_block *block = &gpu->blocks[gpu->block_count++];
    block->bytes = bytes;
    const VkBufferCreateInfo buffer = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = bytes,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    if (!gpu_check(gpu, vkCreateBuffer(gpu->device, &buffer, NULL, &block->buffer), job, error))
        return NULL;

    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(gpu->device, block->buffer, &needs);
    const VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo memory = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                         .pNext = &flags,
                                         .allocationSize = needs.size,
                                         .memoryTypeIndex =
                                             find_type(gpu, needs.memoryTypeBits, wanted)};
    VkResult result = memory.memoryTypeIndex == UINT32_MAX
                          ? VK_ERROR_FEATURE_NOT_PRESENT
                          : vkAllocateMemory(gpu->device, &memory, NULL, &block->memory);
    if (!gpu_check(gpu, result, job, error) ||
        !gpu_check(gpu, vkBindBufferMemory(gpu->device, block->buffer, block->memory, 0), job,
                   error))
        return NULL;
    const VkBufferDeviceAddressInfo address = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = block->buffer};
    block->address = vkGetBufferDeviceAddress(gpu->device, &address);
    return block;
}

bool gpu_allocate(struct gpu *gpu, uint64_t bytes, uint64_t *address, struct error *error)
{
    struct gpu_block *block = create_block(gpu, bytes, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, error);
    if (block)
        *address = block->address;
    return block;
}

void *gpu_allocate_shared(struct gpu *gpu, uint64_t bytes, uint64_t *address, struct error *error)
{
    // Cached, since the host reads write-combined memory a hundred times more slowly.
    struct gpu_block *block =
        create_block(gpu, bytes,
                     VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT |
                         VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
                     error);
    void *mapped;
    if (!block || !gpu_check(gpu, vkMapMemory(gpu->device, block->memory, 0, bytes, 0, &mapped),
                             "map GPU memory", error))
        return NULL;
    *address = block->address;
    block->shared = true;
    return mapped;
}

bool gpu_span(const struct gpu *gpu, uint32_t number, struct gpu_span *span)
{
    for (const struct gpu_block *at = gpu->blocks; at < gpu->blocks + gpu->block_count; at++) {
        *span = (struct gpu_span){at->address, at->bytes};
        if (!at->shared && number-- == 0)
            return true;
    }
    return false;
}

const struct gpu_block *gpu_block_at(const struct gpu *gpu, uint64_t address)
{
    const struct gpu_block *block = gpu->blocks;
    while (address - block->address >= block->bytes) {
        block++;
        assert(block < gpu->blocks + gpu->block_count);
    }
    return block;
}

void *gpu_window(const struct gpu *gpu)
{
    return gpu->windows + gpu->window_offset;
}

static bool start_copy(struct gpu *gpu, uint64_t to, uint64_t from, uint64_t bytes,
                       struct error *error)
{
    assert(bytes <= GPU_WINDOW_BYTES);
    if (!gpu_wait(gpu, error))
        return false;
    gpu_list_begin(gpu->window_list);
    gpu_copy(gpu->window_list, to, from, bytes);
    return gpu_list_end(gpu->window_list, error) && gpu_submit(gpu->window_list, error);
}

bool gpu_upload(struct gpu *gpu, uint64_t address, uint64_t bytes, struct error *error)
{
    return start_copy(gpu, address, gpu->windows_address + gpu->window_offset, bytes, error) &&
           gpu_wait(gpu, error);
}

bool gpu_download(struct gpu *gpu, uint64_t address, uint64_t bytes, struct error *error)
{
    return start_copy(gpu, gpu->windows_address + gpu->window_offset, address, bytes, error) &&
           gpu_wait(gpu, error);
}

bool gpu_upload_behind(struct gpu *gpu, uint64_t address, uint64_t bytes, struct error *error)
{
    uint64_t filled = gpu->windows_address + gpu->window_offset;
    gpu->window_offset ^= GPU_WINDOW_BYTES;
    return start_copy(gpu, address, filled, bytes, error);
}

bool gpu_memory_open(struct gpu *gpu, struct error *error)
{
    gpu->windows = gpu_allocate_shared(gpu, (uint64_t)GPU_WINDOWS * GPU_WINDOW_BYTES,
                                       &gpu->windows_address, error);
    gpu->window_list = gpu->windows ? gpu_list_create(gpu, error) : NULL;
    gpu->own_block_count = gpu->block_count;
    return gpu->window_list;
}

void gpu_free_all(struct gpu *gpu)
{
    while (gpu->block_count > gpu->own_block_count) {
        struct gpu_block *block = &gpu->blocks[--gpu->block_count];
        vkDestroyBuffer(gpu->device, block->buffer, NULL);
        vkFreeMemory(gpu->device, block->memory, NULL);
        *block = (struct gpu_block){0};
    }
}

void gpu_memory_close(struct gpu *gpu)
{
    gpu->own_block_count = 0;
    gpu_free_all(gpu);
}

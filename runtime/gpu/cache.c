// The pipeline cache's file: a checksum, then the driver's bytes. Drivers trust those bytes, so a
// file that fails the checksum never reaches one.
#include "runtime/base/files.h"
#include "runtime/base/log.h"
#include "runtime/gpu/state.h"

#include <xxhash.h>

struct cache_file {
    uint64_t checksum;
    char data[];
};

void gpu_cache_load(struct gpu *gpu, const char *path, uint64_t shader_hash)
{
    struct arena arena = {0};
    struct error ignored;
    size_t bytes;
    const struct cache_file *file = files_read(&arena, path, GPU_CACHE_BYTES_MAX, &bytes, &ignored);
    VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    if (file && bytes > sizeof *file &&
        file->checksum == XXH3_64bits_withSeed(file->data, bytes - sizeof *file, shader_hash)) {
        info.initialDataSize = bytes - sizeof *file;
        info.pInitialData = file->data;
        gpu->cache_bytes = info.initialDataSize;
    }
    if (vkCreatePipelineCache(gpu->device, &info, NULL, &gpu->cache) != VK_SUCCESS)
        gpu->cache = VK_NULL_HANDLE;
    arena_free(&arena);
}

void gpu_cache_save(struct gpu *gpu, const char *path, uint64_t shader_hash)
{
    size_t bytes;
    if (!gpu->cache ||
        vkGetPipelineCacheData(gpu->device, gpu->cache, &bytes, NULL) != VK_SUCCESS ||
        bytes == gpu->cache_bytes)
        return;
    struct arena arena = {0};
    struct cache_file *file = arena_take(&arena, 1, sizeof *file + bytes);
    struct error error;
    if (vkGetPipelineCacheData(gpu->device, gpu->cache, &bytes, file->data) == VK_SUCCESS) {
        file->checksum = XXH3_64bits_withSeed(file->data, bytes, shader_hash);
        if (!files_replace(path, file, sizeof *file + bytes, &error))
            log_line("the next start will compile the shaders again: %s", error.text);
    }
    arena_free(&arena);
}

// The inside of a device, for this folder alone.
#pragma once

#include "runtime/base/limits.h"
#include "runtime/gpu/gpu.h"

#include <volk.h>

struct gpu_block {
    VkDeviceMemory memory;
    VkBuffer buffer;
    uint64_t address, bytes;
    bool shared;
};

struct gpu_pipeline {
    struct gpu_variant variant;
    VkPipeline handle;
    VkResult result;
};

struct gpu_list {
    struct gpu *gpu;
    VkCommandBuffer commands;
    VkFence fence;
    VkResult begun;
    VkPipeline bound;
    bool in_flight;
};

// The host writes `asked`; the last command of a list copies it to `seen`.
struct gpu_witness {
    uint32_t asked, seen;
};

struct gpu {
    struct arena arena;
    struct gpu_features features;
    bool lost;

    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    uint32_t queue_family;
    VkQueue queue;

    uint32_t block_count, own_block_count; // the first few blocks are this folder's own
    struct gpu_block blocks[GPU_BLOCKS_MAX];
    char *windows;
    uint64_t windows_address, window_offset;
    struct gpu_list *window_list;

    VkPipelineLayout layout;
    VkPipelineCache cache;
    size_t cache_bytes; // that the file held
    uint32_t pipeline_count, compiled_count;
    bool too_many_pipelines;
    struct gpu_pipeline pipelines[GPU_PIPELINES_MAX];

    VkCommandPool command_pool;
    uint32_t list_count, flying_count, serial;
    struct gpu_list lists[GPU_LISTS_MAX], *flying[GPU_LISTS_MAX];
    volatile struct gpu_witness *witnesses; // one for each list
    uint64_t witness_address;
};

// Turns a result into "could not JOB: why", and notes a lost device.
bool gpu_check(struct gpu *gpu, VkResult result, const char *job, struct error *error);

bool gpu_choose_device(struct gpu *gpu, bool software, struct error *error);

bool gpu_memory_open(struct gpu *gpu, struct error *error);
void gpu_memory_close(struct gpu *gpu);
const struct gpu_block *gpu_block_at(const struct gpu *gpu, uint64_t address);

bool gpu_pipelines_open(struct gpu *gpu, struct error *error);
void gpu_pipelines_close(struct gpu *gpu);
struct gpu_pipeline *gpu_pipeline_find(struct gpu *gpu, const struct gpu_variant *variant);

bool gpu_lists_open(struct gpu *gpu, struct error *error);
void gpu_lists_close(struct gpu *gpu);

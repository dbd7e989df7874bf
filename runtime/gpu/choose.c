// Picks the device and its queue, and turns what Vulkan reports into `struct gpu_features`.
#include "runtime/gpu/state.h"

#include <stdio.h>
#include <string.h>

enum { DEVICES_MAX = 16, FAMILIES_MAX = 16, EXTENSIONS_MAX = 1024, SHAPES_MAX = 128 };

static int rank_of(VkPhysicalDeviceType type)
{
    return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU     ? 4
           : type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? 3
           : type == VK_PHYSICAL_DEVICE_TYPE_CPU            ? 1
                                                            : 2;
}

// The first thing that our shaders need and the device lacks, or NULL.
static const char *lack_of(VkPhysicalDevice device, const VkPhysicalDeviceProperties *properties)
{
    if (properties->apiVersion < VK_API_VERSION_1_3)
        return "Vulkan 1.3";
    VkPhysicalDeviceVulkan12Features newer = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    VkPhysicalDeviceVulkan11Features older = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &newer};
    VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                     .pNext = &older};
    vkGetPhysicalDeviceFeatures2(device, &all);
    if (!newer.shaderFloat16 || !newer.shaderInt8 || !all.features.shaderInt16 ||
        !all.features.shaderInt64 || !older.storageBuffer16BitAccess)
        return "8-, 16- and 64-bit arithmetic";
    if (!newer.scalarBlockLayout)
        return "scalar block layout";
    if (properties->limits.maxComputeWorkGroupInvocations < 256)
        return "workgroups of 256 threads";
    return NULL;
}

// A queue for compute alone skips the graphics pipeline's flushes. A driver hides one that is
// broken.
static void choose_queue(struct gpu *gpu)
{
    VkQueueFamilyProperties families[FAMILIES_MAX];
    uint32_t count = FAMILIES_MAX;
    vkGetPhysicalDeviceQueueFamilyProperties(gpu->physical, &count, families);
    bool found = false;
    for (uint32_t i = 0; i < count; i++) {
        bool graphics = families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT;
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) ||
            (found && (graphics || !gpu->features.graphics_queue)))
            continue;
        found = true;
        gpu->queue_family = i;
        gpu->features.graphics_queue = graphics;
    }
}

static bool has_extension(struct gpu *gpu, const char *name)
{
    VkExtensionProperties *extensions = TAKE(&gpu->arena, VkExtensionProperties, EXTENSIONS_MAX);
    uint32_t count = EXTENSIONS_MAX;
    if (vkEnumerateDeviceExtensionProperties(gpu->physical, NULL, &count, extensions) < 0)
        return false;
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(extensions[i].extensionName, name) == 0)
            return true;
    return false;
}

static void find_matrix_cores(struct gpu *gpu)
{
    VkCooperativeMatrixPropertiesKHR shapes[SHAPES_MAX];
    uint32_t count = SHAPES_MAX;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){
            .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (!has_extension(gpu, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) ||
        vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR(gpu->physical, &count, shapes) < 0)
        return;
    for (const VkCooperativeMatrixPropertiesKHR *shape = shapes; shape < shapes + count; shape++) {
        if (shape->AType == VK_COMPONENT_TYPE_SINT8_KHR && shape->BType == shape->AType &&
            shape->CType == VK_COMPONENT_TYPE_SINT32_KHR && shape->ResultType == shape->CType &&
            !shape->saturatingAccumulation && shape->scope == VK_SCOPE_SUBGROUP_KHR &&
            shape->MSize == shape->NSize && shape->MSize <= 16 && shape->KSize <= 32) {
            gpu->features.core_side = shape->MSize;
            gpu->features.core_depth = shape->KSize;
        }
    }
    for (const VkCooperativeMatrixPropertiesKHR *shape = shapes; shape < shapes + count; shape++)
        gpu->features.half_cores |=
            shape->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && shape->BType == shape->AType &&
            shape->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && shape->ResultType == shape->CType &&
            shape->scope == VK_SCOPE_SUBGROUP_KHR && shape->MSize == gpu->features.core_side &&
            shape->NSize == shape->MSize && shape->KSize == shape->MSize;
}

static uint64_t largest_heap(VkPhysicalDevice device)
{
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(device, &memory);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < memory.memoryHeapCount; i++)
        if (memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            bytes = GREATER(bytes, memory.memoryHeaps[i].size);
    return bytes;
}

static bool describe(struct gpu *gpu, struct error *error)
{
    VkPhysicalDeviceVulkan13Properties v13 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
    VkPhysicalDeviceVulkan12Properties v12 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, .pNext = &v13};
    VkPhysicalDeviceVulkan11Properties v11 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = &v12};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &v11};
    vkGetPhysicalDeviceProperties2(gpu->physical, &all);

    struct gpu_features *features = &gpu->features;
    *features = (struct gpu_features){
        .pci_vendor = (uint16_t)all.properties.vendorID,
        .pci_device = (uint16_t)all.properties.deviceID,
        .integrated = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        .software = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU,
        .subgroup = LESSER(GREATER(32, v13.minSubgroupSize), v13.maxSubgroupSize),
        .shared_bytes = all.properties.limits.maxComputeSharedMemorySize,
        // The feature bit is set even where the driver only emulates them.
        .dot = v13.integerDotProduct4x8BitPackedSignedAccelerated,
        .heap_bytes = largest_heap(gpu->physical),
        .block_bytes_max = LESSER(v11.maxMemoryAllocationSize, v13.maxBufferSize),
    };
    snprintf(features->name, sizeof features->name, "%.95s", all.properties.deviceName);
    snprintf(features->driver, sizeof features->driver, "%.31s %.63s", v12.driverName,
             v12.driverInfo);
    features->threads_max =
        LESSER(all.properties.limits.maxComputeWorkGroupInvocations,
               LESSER(v13.maxComputeWorkgroupSubgroups, 32) * features->subgroup);
    choose_queue(gpu);
    find_matrix_cores(gpu);

    const VkSubgroupFeatureFlags needed =
        VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    if (features->subgroup < 8 || features->subgroup > 32 ||
        (v11.subgroupSupportedOperations & needed) != needed ||
        !(v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT))
        return FAIL(error, "%s lacks subgroups of 8 to 32 lanes with shuffles; use --device cpu",
                    features->name);
    return true;
}

bool gpu_choose_device(struct gpu *gpu, bool software, struct error *error)
{
    VkPhysicalDevice devices[DEVICES_MAX];
    uint32_t count = DEVICES_MAX;
    if (vkEnumeratePhysicalDevices(gpu->instance, &count, devices) < 0)
        count = 0;
    error_set(error, "Vulkan finds no GPU; if there is one, check its driver and your access to "
                     "/dev/dri (the group render)");
    int best = software ? 0 : rank_of(VK_PHYSICAL_DEVICE_TYPE_CPU);
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceProperties properties;
        vkGetPhysicalDeviceProperties(devices[i], &properties);
        if (rank_of(properties.deviceType) <= best)
            continue;
        const char *lack = lack_of(devices[i], &properties);
        if (lack) {
            error_set(error, "%s lacks %s; a newer driver may have it", properties.deviceName,
                      lack);
            continue;
        }
        best = rank_of(properties.deviceType);
        gpu->physical = devices[i];
    }
    return gpu->physical && describe(gpu, error);
}

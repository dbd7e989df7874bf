// Opens and closes the device, and records its loss.
#include "runtime/gpu/driver.h"
#include "runtime/gpu/state.h"

bool gpu_check(struct gpu *gpu, VkResult result, const char *job, struct error *error)
{
    switch (result) {
    case VK_SUCCESS:
        return true;
    case VK_ERROR_DEVICE_LOST:
        gpu->lost = true;
        return FAIL(error, "could not %s: the GPU was lost", job);
    case VK_TIMEOUT:
        gpu->lost = true;
        return FAIL(error, "could not %s: the GPU missed its deadline", job);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return FAIL(error, "could not %s: out of memory; lower --context or --slots", job);
    case VK_ERROR_INCOMPATIBLE_DRIVER:
        return FAIL(error, "could not %s: no Vulkan driver is installed", job);
    default:
        return FAIL(error, "could not %s: Vulkan error %d", job, (int)result);
    }
}

static bool create_instance(struct gpu *gpu, struct error *error)
{
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .pApplicationName = "trivet",
                                           .apiVersion = VK_API_VERSION_1_3};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    VkInstance instance;
    if (!gpu_check(gpu, vkCreateInstance(&info, NULL, &instance), "start Vulkan", error))
        return false;
    gpu->instance = instance;
    volkLoadInstance(instance);
    return true;
}

static bool create_device(struct gpu *gpu, struct error *error)
{
    bool cores = gpu->features.core_side != 0;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
        .cooperativeMatrix = true};
    VkPhysicalDeviceVulkan13Features v13 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
        .pNext = cores ? &matrices : NULL,
        .subgroupSizeControl = true,
        .computeFullSubgroups = true,
        .synchronization2 = true,
        .shaderIntegerDotProduct = true,
        .maintenance4 = true};
    VkPhysicalDeviceVulkan12Features v12 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .pNext = &v13,
        .shaderFloat16 = true,
        .shaderInt8 = true,
        .scalarBlockLayout = true,
        .bufferDeviceAddress = true,
        .vulkanMemoryModel = true,
        .vulkanMemoryModelDeviceScope = true};
    VkPhysicalDeviceVulkan11Features v11 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
        .pNext = &v12,
        .storageBuffer16BitAccess = true};
    const VkPhysicalDeviceFeatures v10 = {.shaderInt64 = true, .shaderInt16 = true};
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = gpu->queue_family,
                                           .queueCount = 1,
                                           .pQueuePriorities = &priority};
    const char *extension = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
    const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .pNext = &v11,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queue,
                                     .enabledExtensionCount = cores,
                                     .ppEnabledExtensionNames = &extension,
                                     .pEnabledFeatures = &v10};
    VkDevice device;
    if (!gpu_check(gpu, vkCreateDevice(gpu->physical, &info, NULL, &device), "open the GPU", error))
        return false;
    gpu->device = device;
    vkGetDeviceQueue(device, gpu->queue_family, 0, &gpu->queue);
    return true;
}

struct gpu *gpu_open(bool software, struct error *error)
{
    struct arena arena = {0};
    struct gpu *gpu = TAKE(&arena, struct gpu, 1);
    gpu->arena = arena;
    if (gpu_driver_open(error) && create_instance(gpu, error) &&
        gpu_choose_device(gpu, software, error) && create_device(gpu, error) &&
        gpu_pipelines_open(gpu, error) && gpu_lists_open(gpu, error) && gpu_memory_open(gpu, error))
        return gpu;
    gpu_close(gpu);
    return NULL;
}

const struct gpu_features *gpu_features(const struct gpu *gpu)
{
    return &gpu->features;
}

void gpu_close(struct gpu *gpu)
{
    struct error ignored;
    // Taking a hung device apart can sleep for ever, so a lost one is left to the kernel.
    if (gpu->device && gpu_wait(gpu, &ignored)) {
        gpu_lists_close(gpu);
        gpu_pipelines_close(gpu);
        gpu_memory_close(gpu);
        vkDestroyDevice(gpu->device, NULL);
    }
    if (gpu->instance && !gpu->lost)
        vkDestroyInstance(gpu->instance, NULL);
    arena_free(&gpu->arena);
}

#include "runtime/gpu/driver.h"

#include <volk.h>

bool gpu_driver_open(struct error *error)
{
    return volkInitialize() == VK_SUCCESS ||
           FAIL(error, "no Vulkan loader (libvulkan.so.1) is installed; install your GPU's Vulkan "
                       "driver, or use trivet-static");
}

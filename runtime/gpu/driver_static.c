// The driver that `make static` links in. With no loader between us, we play its part.
#include "runtime/gpu/driver.h"

#include <stdlib.h>
#include <volk.h>

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version);
PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name);

enum { LOADER_INTERFACE = 7 };

bool gpu_driver_open(struct error *error)
{
    uint32_t version = LOADER_INTERFACE;
    if (vk_icdNegotiateLoaderICDInterfaceVersion(&version) != VK_SUCCESS)
        return FAIL(error, "the built-in driver refuses loader interface %d", LOADER_INTERFACE);
    volkInitializeCustom(vk_icdGetInstanceProcAddr);
    return true;
}

// Mesa has no switch for its display code, so that is left out of the link. RADV names these four
// parts of it, and reaches the last two only for a swapchain's images.
VkResult radv_init_wsi(void *device);
void radv_finish_wsi(void *device);
void wsi_common_create_swapchain_image(void);
void wsi_common_get_memory(void);

VkResult radv_init_wsi(void *device)
{
    (void)device;
    return VK_SUCCESS;
}

void radv_finish_wsi(void *device)
{
    (void)device;
}

void wsi_common_create_swapchain_image(void)
{
    abort();
}

void wsi_common_get_memory(void)
{
    abort();
}

// The driver that `make static` links in. With no loader between us, we play its part.
#include "runtime/gpu/driver.h"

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

// Preloaded into trivet, this stands between it and the Vulkan loader and the kernel, and injects
// the faults that files in the folder $SABOTAGE name:
//
//     once, always   a GPU fault, for the next step or for all; `once` is removed when it is taken
//     undead         a process that waitpid never reports, as if it slept in the driver
//     disk           an errno for every write to a file, and for every attempt to make one
//     spoil          "WORD ID LEAST MOST": a pipeline does nothing if its shader holds that word
//     and
//                    its constant ID is in that range; routing work off the extra units cures it
//     pci            the device ID under which the GPU passes for one of AMD's
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

enum { WORD_BYTES = 64, BLOCKS_MAX = 512, SPOILT_MAX = 4096 };

static bool read_order(const char *name, char word[static WORD_BYTES], bool take)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("SABOTAGE"), name);
    memset(word, 0, WORD_BYTES);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool found = file >= 0 && read(file, word, WORD_BYTES - 1) > 0;
    if (file >= 0)
        close(file);
    return found && (!take || unlink(path) == 0);
}

static long number_in(const char *name)
{
    char word[WORD_BYTES];
    return read_order(name, word, false) ? strtol(word, NULL, 10) : 0;
}

static VkPipeline spoilt[SPOILT_MAX];
static atomic_uint spoilt_count;

// The kernel

static bool disk_fails(void)
{
    errno = (int)number_in("disk");
    return errno != 0;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved
pid_t waitpid(pid_t pid, int *status, int options)
{
    return pid == number_in("undead") ? 0 : wait4(pid, status, options, NULL);
}

ssize_t pwrite(int file, const void *bytes, size_t size, off_t offset)
{
    const off_t routing_register = 0x403ff0000000935c;
    if (offset == routing_register && *(const uint8_t *)bytes == 0x07)
        spoilt_count = 0;
    return disk_fails() ? -1 : syscall(SYS_pwrite64, file, bytes, size, offset);
}

int mkostemp(char *pattern, int flags)
{
    return disk_fails() ? -1 : mkostemps(pattern, 0, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// The GPU

static PFN_vkGetInstanceProcAddr loader;
static VkInstance the_instance;
static VkDevice the_device;
static char fault[WORD_BYTES]; // of the step under way
static bool in_step;

// The weights, the caches and the work space: all that the program itself does not map.
static struct block {
    VkDeviceMemory memory;
    VkDeviceSize bytes;
} blocks[BLOCKS_MAX];
static uint32_t block_count;

#define REAL(name) ((PFN_##name)loader(the_instance, #name))

static bool fault_is(const char *name)
{
    return strcmp(fault, name) == 0;
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info,
                         const VkAllocationCallbacks *allocator, VkDeviceMemory *memory)
{
    VkResult result = REAL(vkAllocateMemory)(device, info, allocator, memory);
    the_device = device;
    if (result == VK_SUCCESS && block_count < BLOCKS_MAX)
        blocks[block_count++] = (struct block){*memory, info->allocationSize};
    return result;
}

static void forget(VkDeviceMemory memory)
{
    for (uint32_t i = 0; i < block_count; i++)
        if (blocks[i].memory == memory)
            blocks[i] = blocks[--block_count];
}

static VkResult map(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                    VkMemoryMapFlags flags, void **mapped)
{
    forget(memory);
    return REAL(vkMapMemory)(device, memory, offset, size, flags, mapped);
}

static void release(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *allocator)
{
    forget(memory);
    REAL(vkFreeMemory)(device, memory, allocator);
}

// It works because all of lavapipe's memory can be mapped.
static void overwrite_memory(int byte, VkDeviceSize first, VkDeviceSize most)
{
    for (const struct block *block = blocks; block < blocks + block_count; block++) {
        void *mapped;
        if (REAL(vkMapMemory)(the_device, block->memory, 0, block->bytes, 0, &mapped))
            abort();
        memset((char *)mapped + first, byte, most < block->bytes ? most : block->bytes);
        REAL(vkUnmapMemory)(the_device, block->memory);
    }
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence)
{
    if (!in_step) {
        in_step = true;
        if (!read_order("once", fault, true))
            read_order("always", fault, false);
        if (fault_is("nan") || fault_is("wrong"))
            overwrite_memory(fault_is("nan") ? 0xff : 0, 0, VK_WHOLE_SIZE);
        if (fault_is("stuck")) // one byte, which the pattern's inverse at the latest must find
            overwrite_memory(0, 4100, 1);
    }
    if (fault_is("lost"))
        return VK_ERROR_DEVICE_LOST;
    // The fence of a job that the kernel killed signals all the same.
    return REAL(vkQueueSubmit)(queue, fault_is("serial") ? 0 : count, infos, fence);
}

static VkResult await(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                      uint64_t nanoseconds)
{
    in_step = false;
    while (fault_is("hang"))
        pause();
    return fault_is("timeout") ? VK_TIMEOUT
                               : REAL(vkWaitForFences)(device, count, fences, all, nanoseconds);
}

// Each thread makes a module and then its pipeline.
static _Thread_local unsigned long constant, least, most;
static _Thread_local bool suspect;
static bool bound_is_spoilt;

static VkResult make_module(VkDevice device, const VkShaderModuleCreateInfo *info,
                            const VkAllocationCallbacks *allocator, VkShaderModule *module)
{
    char order[WORD_BYTES];
    bool ordered = read_order("spoil", order, false);
    char *at = order + strcspn(order, " ");
    suspect = ordered && memmem(info->pCode, info->codeSize, order, (size_t)(at - order));
    constant = strtoul(at, &at, 10);
    least = strtoul(at, &at, 10);
    most = strtoul(at, &at, 10);
    return REAL(vkCreateShaderModule)(device, info, allocator, module);
}

static VkResult make_pipeline(VkDevice device, VkPipelineCache cache, uint32_t count,
                              const VkComputePipelineCreateInfo *info,
                              const VkAllocationCallbacks *allocator, VkPipeline *pipeline)
{
    VkResult result =
        REAL(vkCreateComputePipelines)(device, cache, count, info, allocator, pipeline);
    const uint32_t *values = info->stage.pSpecializationInfo->pData;
    if (suspect && values[constant] >= least && values[constant] <= most)
        spoilt[spoilt_count++ % SPOILT_MAX] = *pipeline;
    return result;
}

static void bind(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline)
{
    bound_is_spoilt = false;
    for (uint32_t i = 0; i < spoilt_count; i++)
        bound_is_spoilt |= spoilt[i] == pipeline;
    REAL(vkCmdBindPipeline)(commands, point, pipeline);
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z)
{
    if (!bound_is_spoilt)
        REAL(vkCmdDispatch)(commands, x, y, z);
}

static void describe(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *all)
{
    REAL(vkGetPhysicalDeviceProperties2)(device, all);
    if (number_in("pci")) {
        all->properties.vendorID = 0x1002;
        all->properties.deviceID = (uint32_t)number_in("pci");
    }
}

static PFN_vkVoidFunction substitute(const char *name, PFN_vkVoidFunction otherwise);

static PFN_vkVoidFunction device_function(VkDevice device, const char *name)
{
    return substitute(name, REAL(vkGetDeviceProcAddr)(device, name));
}

static PFN_vkVoidFunction substitute(const char *name, PFN_vkVoidFunction otherwise)
{
    static const struct {
        const char *name;
        PFN_vkVoidFunction function;
    } ours[] = {
        {"vkGetDeviceProcAddr", (PFN_vkVoidFunction)device_function},
        {"vkAllocateMemory", (PFN_vkVoidFunction)allocate},
        {"vkMapMemory", (PFN_vkVoidFunction)map},
        {"vkFreeMemory", (PFN_vkVoidFunction)release},
        {"vkCreateShaderModule", (PFN_vkVoidFunction)make_module},
        {"vkCreateComputePipelines", (PFN_vkVoidFunction)make_pipeline},
        {"vkCmdBindPipeline", (PFN_vkVoidFunction)bind},
        {"vkCmdDispatch", (PFN_vkVoidFunction)dispatch},
        {"vkGetPhysicalDeviceProperties2", (PFN_vkVoidFunction)describe},
        {"vkQueueSubmit", (PFN_vkVoidFunction)submit},
        {"vkWaitForFences", (PFN_vkVoidFunction)await},
    };
    for (size_t i = 0; i < sizeof ours / sizeof *ours; i++)
        if (strcmp(name, ours[i].name) == 0)
            return ours[i].function;
    return otherwise;
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name);

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name)
{
    if (instance)
        the_instance = instance;
    return substitute(name, loader(instance, name));
}

// Whoever opens the loader gets this library, whose vkGetInstanceProcAddr leads to the loader's.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
void *dlopen(const char *path, int flags)
{
    void *(*real)(const char *, int) = (void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen");
    void *library = real(path, flags);
    Dl_info self;
    if (!library || !path || strcmp(path, "libvulkan.so.1") != 0 || !dladdr(&loader, &self))
        return library;
    loader = (PFN_vkGetInstanceProcAddr)dlsym(library, "vkGetInstanceProcAddr");
    return real(self.dli_fname, flags);
}

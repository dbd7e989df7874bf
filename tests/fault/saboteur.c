// Preloaded into trivet, this stands between it and the Vulkan loader and the kernel, and injects
// the faults that files in the folder $SABOTAGE name:
//
//     once, always   a GPU fault, for the next step or for all; `once` is removed when it is taken
//     undead         a process that waitpid never reports, as if it slept in the driver
//     disk           an errno for every write to a file, and for every attempt to make one
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

enum { WORD_BYTES = 32, BLOCKS_MAX = 512 };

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

static VkResult map(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                    VkMemoryMapFlags flags, void **mapped)
{
    for (uint32_t i = 0; i < block_count; i++)
        if (blocks[i].memory == memory)
            blocks[i] = blocks[--block_count];
    return REAL(vkMapMemory)(device, memory, offset, size, flags, mapped);
}

// It works because all of lavapipe's memory can be mapped.
static void overwrite_memory(int byte)
{
    for (const struct block *block = blocks; block < blocks + block_count; block++) {
        void *mapped;
        if (REAL(vkMapMemory)(the_device, block->memory, 0, block->bytes, 0, &mapped))
            abort();
        memset(mapped, byte, block->bytes);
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
            overwrite_memory(fault_is("nan") ? 0xff : 0);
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

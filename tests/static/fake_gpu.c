// An AMD GPU for the real RADV to drive: the linker puts these functions in place of the kernel's
// side of DRM. Memory maps, fences signal at once, and no shader runs.
//
// FAKE_GPU_ROOT names the tree that faked.py makes. The chip and its memory are read from there,
// and each allocation, submission and compilation adds a line to the file `events` in it.
// While it has a file `lost`, submissions fail as they do after a reset. While it has one named
// `killed`, they succeed and do nothing. One named `trusted` spares it the self-test.
#include "board/board.h"
#include "board/sysfs.h"
#include "runtime/check/selftest.h"
#include "tests/static/fake_commands.h"

#include <amdgpu_devices.h>
#include <xf86drm.h>

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Mesa does not describe the first two, so each starts as its near relative.
static const struct chip {
    uint16_t pci_device;
    const char *relative;
    uint32_t revision, registers, flags;
} chips[] = {
    {0x13fe, "navi10", 0x84, 1024, AMDGPU_IDS_FLAGS_FUSION},
    {0x1586, "strix1", 0xc1, 1536, AMDGPU_IDS_FLAGS_FUSION},
    {0x731f, "navi10", 0x03, 1024, 0},
    {0x150e, "strix1", 0x11, 1024, AMDGPU_IDS_FLAGS_FUSION},
};

enum { BUFFERS_MAX = 1 << 20 };

static struct amdgpu_device gpu;
static struct card card;
static int memory; // a sparse file in which buffer n lies at n << 32
static char node[32];
static int root_folder, events;
static uint32_t handles;

static void need(bool met, const char *what)
{
    if (!met) {
        fprintf(stderr, "fake GPU: %s\n", what);
        abort();
    }
}

bool __real_card_find(struct card *found, const char *root, uint16_t vendor, uint16_t device,
                      struct error *error);

bool __wrap_card_find(struct card *found, const char *root, uint16_t vendor, uint16_t device,
                      struct error *error)
{
    (void)root;
    return __real_card_find(found, getenv("FAKE_GPU_ROOT"), vendor, device, error);
}

static struct drm_amdgpu_heap_info heap(const char *file)
{
    int64_t bytes;
    struct error error;
    need(sysfs_read_number(card.folder, file, &bytes, &error), error.text);
    uint64_t size = (uint64_t)bytes;
    return (struct drm_amdgpu_heap_info){size, size, 0, size * 3 / 4};
}

static void power_on(void)
{
    struct error error;
    const struct chip *chip = chips;
    need(getenv("FAKE_GPU_ROOT"), "FAKE_GPU_ROOT is not set");
    while (!__wrap_card_find(&card, "", PCI_VENDOR_AMD, chip->pci_device, &error))
        need(++chip < chips + COUNT_OF(chips), error.text);
    for (size_t i = 0; i < num_amdgpu_devices; i++)
        if (strcmp(amdgpu_devices[i].name, chip->relative) == 0)
            gpu = amdgpu_devices[i];
    gpu.dev.device_id = chip->pci_device;
    gpu.dev.external_rev = chip->revision;
    gpu.dev.num_shader_visible_vgprs = chip->registers;
    gpu.dev.ids_flags |= chip->flags;
    gpu.mem.vram = gpu.mem.cpu_accessible_vram = heap("mem_info_vram_total");
    gpu.mem.gtt = heap("mem_info_gtt_total");

    memory = memfd_create("fake GPU", 0);
    need(ftruncate(memory, (off_t)BUFFERS_MAX << 32) == 0, "no sparse file for its memory");
    snprintf(node, sizeof node, "/proc/self/fd/%d", memory);
    root_folder = open(card.root, O_PATH | O_CLOEXEC);
    need(root_folder >= 0, "FAKE_GPU_ROOT is no folder");
    events = openat(root_folder, "events", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

// ACO's entry point. Its arguments pass through unread.
void __real_aco_compile_shader(void *a, void *b, uintptr_t c, void *d, void *e, void *f, void *g);

void __wrap_aco_compile_shader(void *a, void *b, uintptr_t c, void *d, void *e, void *f, void *g)
{
    dprintf(events, "compile\n");
    __real_aco_compile_shader(a, b, c, d, e, f, g);
}

static bool has_file(const char *name)
{
    return faccessat(root_folder, name, F_OK, 0) == 0;
}

__typeof__(selftest_run) __real_selftest_run;

bool __wrap_selftest_run(struct selftest *test, struct error *error)
{
    return has_file("trusted") ? runner_load(test->runner, test->demand, test->show_plan, error)
                               : __real_selftest_run(test, error);
}

// Discovery

int __wrap_drmGetDevice2(int file, uint32_t flags, drmDevicePtr *found)
{
    (void)file, (void)flags;
    static char *nodes[DRM_NODE_MAX] = {[DRM_NODE_RENDER] = node};
    static drmPciBusInfo bus = {.bus = 4};
    static drmPciDeviceInfo id = {.vendor_id = PCI_VENDOR_AMD};
    static drmDevice device = {nodes, 1 << DRM_NODE_RENDER, DRM_BUS_PCI, {&bus}, {&id}};
    if (!node[0])
        power_on();
    id.device_id = (uint16_t)gpu.dev.device_id;
    *found = &device;
    return 0;
}

int __wrap_drmGetDevices2(uint32_t flags, drmDevicePtr found[], int room)
{
    if (found && room > 0)
        __wrap_drmGetDevice2(-1, flags, found);
    return 1;
}

void __wrap_drmFreeDevice(drmDevicePtr *device)
{
    *device = NULL;
}

void __wrap_drmFreeDevices(drmDevicePtr devices[], int count)
{
    (void)devices, (void)count;
}

int __wrap_drmGetNodeTypeFromFd(int file)
{
    (void)file;
    return DRM_NODE_RENDER;
}

// Requests. Each gives 0 or an errno.

static int answer(const struct drm_amdgpu_info *info, const void *reply, size_t size)
{
    memcpy((void *)info->return_pointer, reply, LESSER(size, info->return_size));
    return 0;
}

static int answer_registers(const struct drm_amdgpu_info *info)
{
    uint32_t value = 0;
    for (size_t i = 0; i < gpu.mmr_reg_count; i++)
        if (gpu.mmr_regs[3 * i] == info->read_mmr_reg.dword_offset)
            value = gpu.mmr_regs[3 * i + 2];
    return answer(info, &value, sizeof value);
}

static int answer_info(const struct drm_amdgpu_info *info)
{
    const uint32_t one = 1, engine = info->query_hw_ip.type, firmware = info->query_fw.fw_type;
    memset((void *)info->return_pointer, 0, info->return_size);
    switch (info->query) {
    case AMDGPU_INFO_ACCEL_WORKING:
    case AMDGPU_INFO_HW_IP_COUNT:
        return answer(info, &one, sizeof one);
    case AMDGPU_INFO_DEV_INFO:
        return answer(info, &gpu.dev, sizeof gpu.dev);
    case AMDGPU_INFO_MEMORY:
        return answer(info, &gpu.mem, sizeof gpu.mem);
    case AMDGPU_INFO_READ_MMR_REG:
        return answer_registers(info);
    case AMDGPU_INFO_HW_IP_INFO:
        if (engine != AMDGPU_HW_IP_GFX && engine != AMDGPU_HW_IP_COMPUTE)
            return 0;
        return answer(info, engine == AMDGPU_HW_IP_GFX ? &gpu.hw_ip_gfx : &gpu.hw_ip_compute,
                      sizeof gpu.hw_ip_gfx);
    case AMDGPU_INFO_FW_VERSION:
        return answer(info,
                      firmware == AMDGPU_INFO_FW_GFX_ME    ? &gpu.fw_gfx_me
                      : firmware == AMDGPU_INFO_FW_GFX_PFP ? &gpu.fw_gfx_pfp
                                                           : &gpu.fw_gfx_mec,
                      sizeof gpu.fw_gfx_me);
    case AMDGPU_INFO_VIDEO_CAPS:
        return 0;
    default:
        return EINVAL;
    }
}

static int answer_version(struct drm_version *version)
{
    static const char name[] = "amdgpu";
    char *const texts[] = {version->name, version->date, version->desc};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (texts[i])
            memcpy(texts[i], name, strlen(name));
    version->name_len = version->date_len = version->desc_len = strlen(name);
    version->version_major = 3;
    version->version_minor = 54;
    return 0;
}

static int create_buffer(union drm_amdgpu_gem_create *request)
{
    uint32_t handle = __atomic_add_fetch(&handles, 1, __ATOMIC_RELAXED);
    need(handle < BUFFERS_MAX && request->in.bo_size <= 4 * GIB, "a buffer does not fit");
    dprintf(events, "allocate %u %llu\n", handle, request->in.bo_size);
    request->out.handle = handle;
    return 0;
}

static int map_buffer(const struct drm_amdgpu_gem_va *request)
{
    if (request->operation == AMDGPU_VA_OP_MAP)
        commands_map(request->va_address, request->map_size,
                     ((uint64_t)request->handle << 32) + request->offset_in_bo);
    return 0;
}

static int submit(const union drm_amdgpu_cs *request)
{
    if (has_file("lost"))
        return ECANCELED;
    const struct drm_amdgpu_cs_chunk *const *chunks = (const void *)request->in.chunks;
    uint32_t engine = AMDGPU_HW_IP_NUM, dispatches = 0;
    for (uint32_t i = 0; i < request->in.num_chunks; i++) {
        if (chunks[i]->chunk_id != AMDGPU_CHUNK_ID_IB)
            continue;
        const struct drm_amdgpu_cs_chunk_ib *commands = (const void *)chunks[i]->chunk_data;
        engine = commands->ip_type;
        if (!has_file("killed"))
            dispatches += commands_run(memory, commands->va_start, commands->ib_bytes / 4);
    }
    dprintf(events, "submit %s %u\n",
            engine == AMDGPU_HW_IP_GFX       ? "graphics"
            : engine == AMDGPU_HW_IP_COMPUTE ? "compute"
                                             : "other",
            dispatches);
    return 0;
}

// By number alone: Mesa and libdrm disagree on the size of some requests.
static int serve(unsigned number, void *argument)
{
    switch (number) {
    case _IOC_NR(DRM_IOCTL_VERSION):
        return answer_version(argument);
    case _IOC_NR(DRM_IOCTL_GET_CAP):
        ((struct drm_get_cap *)argument)->value = 1;
        return 0;
    case _IOC_NR(DRM_IOCTL_SYNCOBJ_CREATE):
        ((struct drm_syncobj_create *)argument)->handle = 1;
        return 0;
    case _IOC_NR(DRM_IOCTL_GEM_CLOSE):
        dprintf(events, "free %u\n", ((struct drm_gem_close *)argument)->handle);
        return 0;
    case DRM_COMMAND_BASE + DRM_AMDGPU_INFO:
        return answer_info(argument);
    case DRM_COMMAND_BASE + DRM_AMDGPU_GEM_CREATE:
        return create_buffer(argument);
    case DRM_COMMAND_BASE + DRM_AMDGPU_GEM_MMAP: {
        union drm_amdgpu_gem_mmap *request = argument;
        request->out.addr_ptr = (uint64_t)request->in.handle << 32;
        return 0;
    }
    case DRM_COMMAND_BASE + DRM_AMDGPU_GEM_VA:
        return map_buffer(argument);
    case DRM_COMMAND_BASE + DRM_AMDGPU_CS:
        return submit(argument);
    default:
        return 0;
    }
}

int __real_ioctl(int file, int request, ...);

int __wrap_ioctl(int file, int request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE((unsigned)request) != DRM_IOCTL_BASE)
        return __real_ioctl(file, request, argument);
    int failure = serve(_IOC_NR((unsigned)request), argument);
    if (failure)
        errno = failure;
    return failure ? -1 : 0;
}

// A Vulkan device, as much of it as compute needs. One thread uses it, and a process has one.
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/pool.h"

struct gpu;

struct gpu_features {
    char name[96], driver[96];
    uint16_t pci_vendor, pci_device;
    bool integrated, software;
    bool graphics_queue; // there is no queue for compute alone
    uint32_t subgroup;   // that every pipeline runs with: 32 wherever the device offers it
    uint32_t threads_max, shared_bytes; // of a workgroup; at least 256 threads
    bool dot;                           // packed 8-bit dot products, in hardware
    uint32_t core_side,
        core_depth;  // 8-bit matrix cores multiply side x depth by depth x side; or 0
    bool half_cores; // f16 ones multiply side x side by side x side too
    uint64_t heap_bytes, block_bytes_max;
};

// Takes the best device. One that runs on the CPU counts only with `software`.
struct gpu *gpu_open(bool software, struct error *error);
const struct gpu_features *gpu_features(const struct gpu *gpu);
void gpu_close(struct gpu *gpu);

// ---- Memory ----

bool gpu_allocate(struct gpu *gpu, uint64_t bytes, uint64_t *address, struct error *error);

// Memory that both sides use. The GPU may be slow to read it.
void *gpu_allocate_shared(struct gpu *gpu, uint64_t bytes, uint64_t *address, struct error *error);

// The blocks that gpu_allocate has given out, by number. Returns false past the last.
struct gpu_span {
    uint64_t address, bytes;
};
bool gpu_span(const struct gpu *gpu, uint32_t number, struct gpu_span *span);

// Gives back all that the two allocators took. Nothing may be in flight.
void gpu_free_all(struct gpu *gpu);

// All bulk data passes through one window. Both calls wait for the copy.
enum { GPU_WINDOW_BYTES = 16 << 20 };
void *gpu_window(const struct gpu *gpu);
bool gpu_upload(struct gpu *gpu, uint64_t address, uint64_t bytes, struct error *error);
bool gpu_download(struct gpu *gpu, uint64_t address, uint64_t bytes, struct error *error);

// Uploads without waiting, and makes gpu_window() another one that can be filled meanwhile.
enum { GPU_WINDOWS = 2 };
bool gpu_upload_behind(struct gpu *gpu, uint64_t address, uint64_t bytes, struct error *error);

// ---- Pipelines ----

enum { GPU_CONSTANTS_MAX = 17, GPU_ARGUMENT_BYTES = 128 };

struct gpu_shader {
    const char *name;
    const char *constant_names; // each followed by a space
    const uint32_t *words;
    size_t bytes;
};

// Specialisation constant 0 is `threads`, 1 the subgroup's size, and 2 and up are `constants`.
struct gpu_variant {
    const struct gpu_shader *shader;
    uint32_t threads;
    uint32_t constants[GPU_CONSTANTS_MAX];
};

// Notes a variant for the next gpu_compile, which builds all new ones side by side.
void gpu_require(struct gpu *gpu, const struct gpu_variant *variant);
bool gpu_compile(struct gpu *gpu, struct pool *pool, struct error *error);

// Compiled pipelines, kept in a file for the shaders with this hash. A missing, stale or damaged
// file only costs time.
void gpu_cache_load(struct gpu *gpu, const char *path, uint64_t shader_hash);
void gpu_cache_save(struct gpu *gpu, const char *path, uint64_t shader_hash);

// ---- Lists of commands: recorded once, submitted often ----

struct gpu_list;

struct gpu_grid {
    uint32_t x, y, z;
};

struct gpu_list *gpu_list_create(struct gpu *gpu, struct error *error);

// Gives back all that were created. None may be in flight.
void gpu_free_lists(struct gpu *gpu);

// Forgets the list's old commands. It starts after everything submitted before it.
void gpu_list_begin(struct gpu_list *list);
void gpu_dispatch(struct gpu_list *list, const struct gpu_variant *variant, struct gpu_grid grid,
                  const void *arguments, size_t argument_bytes);
// Later dispatches see what earlier ones wrote. Without it they may run side by side.
void gpu_barrier(struct gpu_list *list);
// For the start of a list; later dispatches see the copy.
void gpu_copy(struct gpu_list *list, uint64_t to, uint64_t from, uint64_t bytes);
bool gpu_list_end(struct gpu_list *list, struct error *error);

// A list may be submitted once between waits. The wait has a deadline, and fails unless the GPU
// itself wrote each list's serial number: a killed job's fence can report success. After a failure
// the device stays lost.
bool gpu_submit(struct gpu_list *list, struct error *error);
bool gpu_wait(struct gpu *gpu, struct error *error);

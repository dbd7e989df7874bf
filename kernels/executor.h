// What the engine asks of a device. Three executors answer: plain f32 reference, CPU and GPU.
#pragma once

#include "kernels/op.h"
#include "kernels/step.h"
#include "runtime/base/error.h"

// The most that any step will ask for.
struct capacity {
    uint32_t slots;
    uint32_t pages;          // in the KV pool, which all slots share
    uint32_t sequence_pages; // of one sequence
    uint32_t rows, outputs;  // of one step
    uint32_t pending;        // of one run
};

// Bytes that `load` will take. `kv` is proportional to pages and `state` to slots.
struct footprint {
    uint64_t weights, kv, state, work;
    uint32_t pages_max; // that the device can address, whatever its memory; 0 for no such limit
};

struct executor {
    const struct executor_methods *methods;
    char device[128];      // for people: "AMD BC-250 (RADV GFX1013)", "CPU, 6 threads"
    uint64_t memory_bytes; // that a GPU has to give; 0 where the host's free memory is the limit
    uint16_t pci_vendor, pci_device; // 0 for the CPU
    bool shares_ram;                 // `memory_bytes` come out of the host's, as on an APU

    // Known after `load`, and 0 on the CPU.
    uint64_t recipe;    // a hash of the settings that shape its kernels
    double row_seconds; // predicted, for one row through all layers
    uint64_t reach_max; // the most rows times positions that one submission may attend over
};

// In order: `measure` at will, `load` once, then steps. After `load` nothing allocates. Once a step
// has failed, only `close` may follow.
struct executor_methods {
    struct footprint (*measure)(const struct executor *executor, const struct op_list *ops,
                                const struct capacity *capacity);
    bool (*load)(struct executor *executor, const struct op_list *ops,
                 const struct capacity *capacity, struct error *error);

    // May return before the work is done; the next call of any method waits for it.
    bool (*forward)(struct executor *executor, const struct step *step, struct error *error);
    bool (*wait)(struct executor *executor, struct error *error);

    // These two read the last step's outputs. `sample` takes one draw for each output, spoils the
    // logits, and fails if they hold a NaN or have no finite maximum.
    bool (*read_logits)(struct executor *executor, uint32_t output, float *logits,
                        struct error *error);
    bool (*sample)(struct executor *executor, const struct draw *draws, uint32_t *tokens,
                   struct error *error);

    void (*close)(struct executor *executor);

    // Gives an idle GPU a trifle to do, to see that it lives. NULL on the CPU.
    bool (*probe)(struct executor *executor, struct error *error);
};

// Each executor takes the fields that concern it. Zero means the default.
struct executor_options {
    uint32_t threads;
    const char *board;         // the profile to use, in place of the one that the PCI ID picks
    const char *state_dir;     // holds the pipeline cache and tuned profiles; NULL for neither
    const struct op_list *ops; // that will be loaded; without them no tuned profile is used
    bool software_gpu;         // accept a Vulkan driver that runs on the CPU
    bool without_dot, without_matrix; // leave integer dot products or matrix cores unused
    bool measure_only;                // touch no device: only `measure` and `close` will be called
};

// Each returns NULL on failure.
struct executor *reference_executor_open(const struct executor_options *options,
                                         struct error *error);
struct executor *cpu_executor_open(const struct executor_options *options, struct error *error);
struct executor *gpu_executor_open(const struct executor_options *options, struct error *error);

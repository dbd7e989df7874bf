// Tests of a GPU's hardware that need no model: its compute units and its memory.
#pragma once

#include "runtime/gpu/gpu.h"

struct stress {
    struct gpu *gpu;
    struct gpu_list *list;
    volatile uint32_t *results;
    uint64_t results_address;
};

// What it takes of the device goes back with gpu_free_all.
bool stress_open(struct stress *stress, struct gpu *gpu, struct pool *pool, struct error *error);

// Far more workgroups than a GPU holds at once, so that every compute unit gets many.
struct unit_findings {
    uint32_t workgroups, wrong;
};
bool stress_units(struct stress *stress, struct unit_findings *findings, struct error *error);

// Overwrites what gpu_allocate has given out, with a pattern and then its inverse, and reads it
// back. It covers no more than `bytes_max`, or than about `seconds` allow.
struct memory_findings {
    uint64_t bytes, tested;
    bool wrong;
    uint64_t wrong_at;
    double bytes_per_second; // read; 0 where no block is far larger than a cache
};
bool stress_memory(struct stress *stress, uint64_t bytes_max, double seconds,
                   struct memory_findings *findings, struct error *error);

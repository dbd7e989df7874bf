// The memory plan: every size is added up and checked before anything is taken.
#pragma once

#include "kernels/executor.h"

// What a command wants of the model.
struct demand {
    uint32_t slots;
    uint32_t context;       // tokens in the pool; 0 for the most that fit, up to slots * sequence
    uint32_t sequence;      // the most tokens in one sequence
    uint32_t rows, outputs; // of one step
    uint64_t service_bytes; // that the command holds on the host, beside the executor's
    const char *remedy;     // the options that would ask for less
};

// Where `gpu` is 0, the executor's memory comes out of the host's.
struct budget {
    uint64_t host, gpu;
    bool one_ram; // the GPU's memory is the host's too, so the service's counts against it
};

struct plan {
    struct capacity capacity;
    uint32_t context, sequence; // tokens in the pool, and the most in one sequence
    struct footprint footprint;
    uint64_t service_bytes;
    struct budget budget;
};

bool plan_make(struct plan *plan, const struct executor *executor, const struct op_list *ops,
               const struct demand *demand, struct budget budget, struct error *error);

// What counts against the budget of the device that holds the model, and that budget.
uint64_t plan_total(const struct plan *plan);
uint64_t plan_available(const struct plan *plan);

// Gives the plan to `print` as lines for the owner.
void plan_describe(const struct plan *plan, void (*print)(const char *line));

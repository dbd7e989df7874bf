// Runs a list of ops on whichever Vulkan device is there, and holds it to the reference executor.
#pragma once

#include "kernels/gpu/executor.h"
#include "runtime/check/synthetic.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

// Each of `slots` sequences has `length` tokens, which go round the embedding's rows.
struct trial {
    const struct op_list *ops;
    uint32_t slots, length;
    uint32_t rows;     // of the widest step
    const char *board; // whose profile stands behind `rules`; NULL for the software device's
    char rules[512];
    uint64_t bank_bytes_max; // or 0 for the usual
    struct executor *executor;
};

// One row for each position of each slot.
struct logits {
    uint32_t rows, vocabulary;
    float *values;
};

#define TRIAL(test) cmocka_unit_test_setup_teardown(test, synthetic_begin, trial_end)
int trial_end(void **state);

// Notes the device, and picks tests by the program's argument: a pattern such as 'sampler*'.
int trial_main(int count, char **arguments, const struct CMUnitTest *tests, size_t test_count);
extern struct gpu_features trial_device;

// TRIVET_ALL_KERNELS in the environment asks for the cases that take minutes on a CPU.
extern bool trial_all;
void trial_only_with_all(void);
// How many of a list's cases to run.
#define CASES(array, usual) (trial_all ? COUNT_OF(array) : (usual))

// Profile text. The device must be able to run every rule, or another would silently take over.
void trial_rules(struct trial *trial, const char *format, ...) PRINTF_LIKE(2);
struct profile trial_profile(const struct trial *trial);

// Each closes the executor of the one before.
bool trial_try_load(struct trial *trial, struct error *error);
void trial_load(struct trial *trial);

// Leaves NaNs in every page, state and buffer, and asserts that they reach the logits.
void trial_poison(const struct trial *trial);

// One slot after the other, in steps of `width`.
struct logits trial_feed(const struct trial *trial, uint32_t width);

// In steps of random slots and lengths. Some pending rows hold wrong tokens, and are withdrawn.
struct logits trial_feed_mixed(const struct trial *trial);

struct logits trial_reference(const struct trial *trial);

// No logit may be further from the expected one than `bound` times the root mean square of its row.
// In both, the expected rows repeat if there are fewer.
void assert_near(const struct trial *trial, struct logits found, struct logits expected,
                 double bound);
void assert_same_bytes(const struct trial *trial, struct logits found, struct logits expected);

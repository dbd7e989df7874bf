// A model's first layers and its head on the GPU, for timing and checking kernels under a profile
// that keeps changing. Commands are recorded anew for every question.
#pragma once

#include "kernels/gpu/executor.h"
#include "runtime/engine/care.h"

enum { RIG_ENTRIES_MAX = 32, RIG_OUTPUTS = 64, RIG_JUDGED = 4, RIG_NOTED = 256 };

struct rig {
    struct gpu_executor *executor; // its method is the caller's to change
    struct care *care;
    struct pool *pool;
    struct op_list ops;
    struct gpu_list *lists[RIG_ENTRIES_MAX];
    struct gpu_list *gauge; // fixed work, whose time shows the GPU's clock
    double gauge_seconds;   // its best so far; 0 before it is recorded
    uint32_t tokens[STEP_ROWS_MAX];
    float *expected; // the f32 reference's logits at the first RIG_JUDGED positions
    struct anchor {  // the logits that a step of one row gives
        uint64_t hash;
        float first[RIG_NOTED];
    } *anchors;
};

// The launches that one rule shapes, or with TOPIC_ARITHMETIC all of them.
struct subject {
    enum topic topic;
    uint32_t inputs, outputs; // of a product
    uint32_t routed;          // ROUTED_*, for a product
};

static inline struct subject subject_of(const struct bank *bank)
{
    return (struct subject){bank->topic, bank->inputs, bank->outputs,
                            bank->experts ? ROUTED_YES : ROUTED_NO};
}

// The width of a step in which the subject typically has this one: experts see a share of the rows.
uint32_t rig_step_width(const struct rig *rig, struct subject subject, uint32_t width);

// The executor must have loaded nothing, and cannot afterwards. Close the rig even on failure.
bool rig_open(struct rig *rig, struct executor *executor, const struct op_list *ops,
              struct care *care, struct error *error);
void rig_close(struct rig *rig);

// Puts the weights on the GPU, in place of any before. Call it again when the product or the
// packing changes.
bool rig_load(struct rig *rig, struct error *error);

// Whether one-row steps give logits near the reference's.
bool rig_judge(struct rig *rig, bool *right, struct error *error);

// Runs a long prompt one row at a time, and notes the logits.
bool rig_anchor(struct rig *rig, struct error *error);

// Whether a step of this width gives the anchors' bytes or, where those are not promised, values.
bool rig_check(struct rig *rig, uint32_t width, bool *right, struct error *error);

// Times one launch of the subject under each of `count` profiles, warm and interleaved, in a
// typical step of that width. `apply` must put the method in state `entry`.
struct race {
    struct subject subject;
    uint32_t width, count;
    void (*apply)(void *context, uint32_t entry);
    void *context;
    double seconds[RIG_ENTRIES_MAX];
};
bool rig_race(struct rig *rig, struct race *race, struct error *error);

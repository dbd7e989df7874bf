// Holds a loaded model's kernels to the reference executor, one op at a time.
//
// Each op that brings a new format or shape gets a few rows, which the reference computes too. On a
// GPU each wider step must then repeat what the narrower ones give for the same rows.
#pragma once

#include "runtime/engine/runner.h"

struct exam;

struct grade {
    bool passed;
    uint32_t op, width; // of the first failure
    uint32_t op_count;  // examined
    double worst;       // the largest error against the reference, as a share of what the op adds
};

// Runs the reference. The runner must have loaded; it may load again while the exam is open.
struct exam *exam_open(struct runner *runner, struct error *error);
void exam_close(struct exam *exam);

// These return false only if the device does.
bool exam_take(struct exam *exam, struct grade *grade, struct error *error);

// Takes the part that `failed` names again.
bool exam_retake(struct exam *exam, struct grade failed, bool *passed, struct error *error);

// "attention", "head" and so on.
const char *exam_op_name(const struct exam *exam, uint32_t op);

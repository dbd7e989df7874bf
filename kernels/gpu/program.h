// A model's commands, recorded once for each bucket of widths.
#pragma once

#include "kernels/gpu/launch.h"

// A step runs in the narrowest bucket that holds it; workgroups past its last row leave at once.
enum { BUCKET_COUNT = 15 };
extern const uint32_t bucket_widths[BUCKET_COUNT];

struct program {
    struct bucket {
        // The layers, cut into submissions that stay far below the kernel's job timeout.
        uint32_t part_count;
        struct gpu_list **parts;
        struct gpu_list *head, *sampling; // by the count of outputs, not rows
    } buckets[BUCKET_COUNT];
};

// Compiles the pipelines, then records. Submits nothing.
bool program_record(struct program *program, struct arena *arena, struct pool *pool,
                    struct launcher launcher, struct error *error);

uint32_t bucket_of(uint32_t width);

// The bucket's width, cut to the capacity `most`; 0 if no step can need this bucket.
uint32_t bucket_width(uint32_t bucket, uint32_t most);

// Fills in what the engine needs to size its steps.
void program_predict(const struct launcher *launcher, struct executor *executor);

// A profile says how the GPU kernels are shaped on one kind of device. docs/tuning.md has its text.
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/limits.h"

#include <stdio.h>
#include <string.h>

enum topic {
    TOPIC_ARITHMETIC,
    TOPIC_SLICES,
    TOPIC_TERNARY,
    TOPIC_BLOCKS,
    TOPIC_DENSE,
    TOPIC_ATTENTION,
    TOPIC_DELTA_NET,
    TOPIC_COUNT,
};

// The same numbers as the shaders' PRODUCT_*. `auto` is `dot` where the hardware has it, else
// `half`.
enum { PROFILE_AUTO, PROFILE_DOT, PROFILE_HALF, PROFILE_SAD };

// These and the slices decide the logits' bytes, so neither depends on a step's width.
struct arithmetic {
    uint32_t product;
    uint32_t trits;          // five weights a byte, not four
    uint32_t half_attention; // packed f16
    uint32_t spread;         // the most workgroups that share one query's keys
    uint32_t gigamacs;       // multiply-adds a nanosecond, at worst; sizes submissions
};

// A workgroup computes rows x columns results. Each lane (with `cores`, each
// subgroup) owns a part of them. shaders/vector.glsl explains `splits` and `depth`.
struct tiling {
    uint32_t rows, columns, own_rows, own_columns, splits, depth, cores;
};

// The results of a workgroup, and the subgroups that share the inputs.
struct dense_tiling {
    uint32_t rows, columns, subgroups;
};

// The most query heads and rows that a workgroup takes: for decoded rows, and for prompts.
struct attention_tiling {
    uint32_t split_heads, heads, rows;
};

// The state's rows for a workgroup and for a lane, and the tokens prepared at once.
struct delta_tiling {
    uint32_t values, own_values, tokens;
};

enum { ROUTED_EITHER, ROUTED_NO, ROUTED_YES };

// In a rule the sizes are upper limits, and 0 matches anything. The width of a routed product is
// the count of rows that chose one expert.
struct condition {
    uint32_t product, routed, inputs, outputs, width;
};

// Only a rule for `any` covers this.
#define CONDITION_ANY                                                                              \
    ((struct condition){UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX})

union choice {
    struct arithmetic arithmetic;
    uint32_t slices;
    struct tiling tiling;
    struct dense_tiling dense;
    struct attention_tiling attention;
    struct delta_tiling delta;
    uint32_t values[sizeof(struct tiling) / sizeof(uint32_t)];
};

static inline bool choices_equal(const union choice *a, const union choice *b)
{
    return memcmp(a->values, b->values, sizeof a->values) == 0;
}

struct rule {
    enum topic topic;
    struct condition condition;
    union choice choice;
};

struct profile {
    char name[32];
    char key[160]; // of a tuned profile: what it was measured on
    uint32_t rule_count;
    struct rule rules[PROFILE_RULES_MAX];
};

// The text that is compiled in for a board's name, or for "software"; NULL for any other.
const char *profile_text(const char *name);

// Errors name the line. Every topic must end with a rule for `any`.
bool profile_parse(struct profile *profile, const char *name, const char *text,
                   struct error *error);
void profile_print(const struct profile *profile, FILE *file);
const char *profile_topic_name(enum topic topic);

// Whether each value is in the range that the text allows.
bool profile_can_hold(enum topic topic, const union choice *choice);

// The first rule after `previous` (NULL to start) that covers the case, or NULL.
const struct rule *profile_match(const struct profile *profile, enum topic topic,
                                 struct condition wanted, const struct rule *previous);

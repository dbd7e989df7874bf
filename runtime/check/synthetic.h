// Lists of ops with seeded random weights, in any format that Trivet reads.
#pragma once

#include "kernels/op.h"
#include "runtime/base/arena.h"

// All that a test builds. The set-up reseeds, so a test gets the same weights when run alone.
extern struct arena synthetic_arena;
int synthetic_begin(void **state);
int synthetic_end(void **state);

uint32_t synthetic_roll(uint32_t sides);
float synthetic_uniform(float least, float most);
float synthetic_gaussian(void);
float *synthetic_uniforms(size_t count, float least, float most);

// Weights are about this large, and norms undo it, so that a mixer's inputs are about 1.
#define SYNTHETIC_WEIGHT (1.0F / 64)

struct matrix synthetic_matrix(enum format_id id, uint32_t inputs, uint32_t outputs);
struct matrix synthetic_floats(const float *values, uint32_t inputs, uint32_t outputs);

// Random signs. A block of 0 gives no rotation.
struct rotation synthetic_rotation(uint32_t block, uint32_t width);

// The part is rotated if the projection has a rotation.
struct projection_part *synthetic_add_part(struct projection *projection, struct matrix matrix);

// A model under construction. Layers take `format`, `block` and `biased` as they then stand.
struct synthetic {
    struct op_list list;
    enum format_id format;
    uint32_t block; // of the rotation
    bool biased;
    uint32_t attention_count, delta_net_count;
    struct op ops[8];
};

// An F32 embedding of `tokens` rows, then one of NaNs. The rows are the caller's to change. f16
// holds each value exactly, since a GPU reads them so.
float *synthetic_embed(struct synthetic *model, uint32_t width, uint32_t tokens);

// Each takes the sizes and switches from its argument, and draws the rest.
struct op *synthetic_attention(struct synthetic *model, struct attention attention, bool normed);
struct op *synthetic_delta_net(struct synthetic *model, struct delta_net net);
struct op *synthetic_feed_forward(struct synthetic *model, uint32_t middle);
struct op *synthetic_experts(struct synthetic *model, struct experts experts, uint32_t middle,
                             uint32_t shared_middle);
struct op *synthetic_head(struct synthetic *model, uint32_t vocabulary);

// What a model's keys say. Private to runtime/model.
#pragma once

#include "runtime/model/builder.h"

enum routing { ROUTING_NEVER, ROUTING_OPTIONAL, ROUTING_ALWAYS };

// All architectures are one frame of mixers and feed-forwards, with these options.
struct architecture {
    const char *name;
    enum routing routing;
    enum activation activation; // of the experts
    uint32_t window_period;     // all layers have a window but each nth; 0 if none has
    bool post_attention_norm;   // is the name of the feed-forward's norm
    bool head_norms, whole_norms, adjacent_rope, gated_attention, sinks, biases;
    bool rope_in_windows_only;
    bool delta_nets, neighbours_share;
    bool shared_expert, raw_expert_weights;
    bool never_rotated;
};

struct layer_shape {
    bool recurrent;
    uint32_t window;
    float limit; // of the experts' activation; 0 for none
};

// The mixers' numbers rise as the ops are made.
struct shape {
    const struct architecture *architecture;
    uint32_t width, layers, draft_layers;
    uint32_t middle, shared_middle; // of a feed-forward or an expert, and of the shared expert
    struct layer_shape layer[LAYERS_MAX];
    struct attention attention;
    struct delta_net delta_net;
    struct experts experts; // `count` is 0 in a dense model
};

const struct architecture *architecture_find(const struct gguf *gguf, struct error *error);

// The caller sets the shape's architecture, and this the rest.
void shape_read(struct builder *builder, struct shape *shape, uint32_t context_length);

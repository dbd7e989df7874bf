// A model is a flat list of these ops, and every executor walks the same list.
//
// x is a row's residual stream and rms(x, w) = w * x / sqrt(mean(x * x) + epsilon). A layer op is
//
//     x += out(mix(in(rms(x, norm))))
//
// where `in` and `out` are projections and the op's kind names the mixer between them.
#pragma once

#include "kernels/format.h"

// R(v) = Hadamard(signs * v): normalised, over each run of `block` values.
struct rotation {
    uint32_t block;     // a power of two that divides the width; 0 for no rotation
    const float *signs; // +1 or -1 for each value; never NULL where `block` is set
};

enum { PROJECTION_PARTS_MAX = 4 };

// Matrices that read one vector v. Their results lie end to end, in order.
struct projection {
    uint32_t inputs, outputs; // `outputs` is the sum over the parts
    struct rotation rotation;
    uint32_t part_count;
    struct projection_part {
        struct matrix matrix;
        bool rotated;      // reads R(v), not v
        const float *bias; // added to the results; may be NULL
    } parts[PROJECTION_PARTS_MAX];
};

// Pair i turns by position * frequencies[i], and is then multiplied by `magnitude`.
struct rope {
    uint32_t pairs;
    bool adjacent; // pair i is (2i, 2i + 1), not (i, i + pairs)
    float magnitude;
    const float *frequencies;
};

// `in` gives q, k, v. Where `gated`, each head of q is followed by as many gate values, and the
// head's result is multiplied by their logistic.
struct attention {
    uint32_t cache; // this op's number among the attention ops
    uint32_t heads, kv_heads, head_size;
    bool gated;
    const float *query_norm, *key_norm; // [head_size], before the rope; both or neither
    struct rope rope;                   // may have no pairs
    bool whole_norm;    // the two norms span all of q and all of k, and are that long; never gated
    uint32_t window;    // a row sees this many positions, its own included; 0 for all
    const float *sinks; // [heads]; exp(sink) joins the softmax's denominator; may be NULL
};

enum { CONVOLUTION_TAPS = 4 };

// `in` gives q and k (key_heads each), v and z (value_heads each), then alpha and beta (one number
// for each value head). Value head h reads key head h % key_heads.
struct delta_net {
    uint32_t state; // this op's number among the delta-net ops
    uint32_t key_heads, value_heads, head_size;
    // For `out`, head h moves to place (h % key_heads) * (value_heads / key_heads) + h / key_heads.
    bool grouped;
    bool neighbours_share;    // head h reads key head h / (value_heads / key_heads) instead
    const float *convolution; // [channel of q, k and v][CONVOLUTION_TAPS], the oldest tap first
    const float *decay_rate;  // [value_heads]; negative
    const float *decay_bias;  // [value_heads]
    const float *head_norm;   // [head_size]
};

enum activation {
    ACTIVATION_SILU,    // silu(gate) * up
    ACTIVATION_CLAMPED, // silu(min(gate, limit)) * clamp(up, -limit, limit)
    ACTIVATION_OSS, // g * logistic(1.702 g) * (clamp(up, -limit, limit) + 1), g = min(gate, limit)
};

// `in` gives the shared expert's gate and up, then the router's `count` logits, then the shared
// expert's own logit. Where there is no shared expert it gives the router's alone, and `out` has no
// parts. The op adds up, in this order:
//
//  - the `used` experts of the largest logits, largest first and of equals the lowest, each
//  weighted
//    by the softmax over all logits or, if `normalised`, over the chosen ones;
//  - logistic(its logit) * out(silu(gate) * up), for the shared expert.
//
// Expert e computes down(activation(gate_up(rms(x, norm)))). Both projections describe expert 0. In
// each part, the rows and the biases of the others follow.
struct experts {
    uint32_t count, used;
    bool normalised;
    enum activation activation;
    float limit;
    struct projection gate_up, down; // `gate_up` gives gate, then up
};

enum op_kind {
    // x = a row of in.parts[0]; if that is `rotated`, x = signs * Hadamard(row). Always first.
    OP_EMBED,
    OP_ATTENTION,
    OP_DELTA_NET,
    // `in` gives gate, then up; the mixer is silu(gate) * up.
    OP_FEED_FORWARD,
    OP_EXPERTS,
    // logits = in(rms(x, norm)), for the step's outputs alone. Always last.
    OP_HEAD,
};

struct op {
    enum op_kind kind;
    const float *norm; // [width]
    struct projection in, out;
    union {
        struct attention attention;
        struct delta_net delta_net;
        struct experts experts;
    };
};

// Vectors and matrices belong to whoever built the list, and outlive the executors. All attention
// ops of a list have the same sizes, and so have all delta-net ops and all expert ops.
struct op_list {
    uint32_t width, vocabulary;
    float epsilon;
    uint32_t count;
    const struct op *ops;
};

static inline uint32_t attention_query_values(const struct attention *attention)
{
    return attention->heads * attention->head_size * (attention->gated ? 2 : 1);
}

// The values of q, k and v together, which pass through the convolution.
static inline uint32_t delta_net_channels(const struct delta_net *net)
{
    return (2 * net->key_heads + net->value_heads) * net->head_size;
}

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
        bool rotated; // reads R(v), not v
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
    struct rope rope;
};

enum { CONVOLUTION_TAPS = 4 };

// `in` gives q and k (key_heads each), v and z (value_heads each), then alpha and beta (one number
// for each value head). Value head h reads key head h % key_heads.
struct delta_net {
    uint32_t state; // this op's number among the delta-net ops
    uint32_t key_heads, value_heads, head_size;
    // For `out`, head h moves to place (h % key_heads) * (value_heads / key_heads) + h / key_heads.
    bool grouped;
    const float *convolution; // [channel of q, k and v][CONVOLUTION_TAPS], the oldest tap first
    const float *decay_rate;  // [value_heads]; negative
    const float *decay_bias;  // [value_heads]
    const float *head_norm;   // [head_size]
};

enum op_kind {
    // x = a row of in.parts[0]; if that is `rotated`, x = signs * Hadamard(row). Always first.
    OP_EMBED,
    OP_ATTENTION,
    OP_DELTA_NET,
    // `in` gives gate, then up; the mixer is silu(gate) * up.
    OP_FEED_FORWARD,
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
    };
};

// Vectors and matrices belong to whoever built the list, and outlive the executors. All attention
// ops of a list have the same sizes, and so have all delta-net ops.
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

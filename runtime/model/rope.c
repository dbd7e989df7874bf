// Every kind of rope scaling comes down to a table of frequencies and one magnitude.
#include "runtime/model/builder.h"

#include <math.h>

enum scaling { SCALING_NONE, SCALING_LINEAR, SCALING_YARN };

static enum scaling read_scaling(struct builder *builder)
{
    static const char *const names[] = {"none", "linear", "yarn"};
    struct key_name key = key_name(builder, "rope.scaling.type");
    struct gguf_string name;
    // A factor without a type is a linear one.
    if (!gguf_find(builder->gguf, key.text) ||
        !ATTEMPT(builder, gguf_get_string(builder->gguf, key.text, &name, builder->error)))
        return SCALING_LINEAR;
    for (enum scaling scaling = 0; scaling < COUNT_OF(names); scaling++)
        if (gguf_string_is(name, names[scaling]))
            return scaling;
    REFUSE(builder, "key %s is \"%.*s\", and only linear and yarn are supported" USE_ANOTHER,
           key.text, GGUF_SHOWN(name));
    return SCALING_NONE;
}

// The pair, as a real number, that makes this many whole turns over the context.
static double pair_with_turns(double turns, double context, uint32_t pairs, double base)
{
    return pairs * log(context / (2 * M_PI * turns)) / log(base);
}

struct rope rope_read(struct builder *builder, uint32_t head_size, uint32_t context_length)
{
    uint32_t turned = key_count(builder, "rope.dimension_count", head_size, head_size);
    double base = key_positive(builder, "rope.freq_base", 10000);
    if (turned % 2 || base <= 1)
        REFUSE(builder, "key %s.rope.dimension_count is odd, or rope.freq_base is not above 1%s",
               builder->architecture, GGUF_REMEDY);
    struct rope rope = {.pairs = turned / 2};
    rope.magnitude = key_positive(builder, "rope.scaling.attn_factor", 1);

    // Pairs up to `first` keep their frequency; from `last` on it is divided by the whole factor.
    enum scaling scaling = read_scaling(builder);
    double factor = 1, first = -2, last = -1;
    if (scaling != SCALING_NONE && key_number(builder, "rope.scaling.factor") != 0)
        factor = key_positive(builder, "rope.scaling.factor", 0);
    if (scaling == SCALING_YARN) {
        double context =
            key_count(builder, "rope.scaling.original_context_length", context_length, UINT32_MAX);
        double fast = key_positive(builder, "rope.scaling.yarn_beta_fast", 32);
        double slow = key_positive(builder, "rope.scaling.yarn_beta_slow", 1);
        first = fmax(0, floor(pair_with_turns(fast, context, rope.pairs, base)));
        last = fmin(turned - 1, ceil(pair_with_turns(slow, context, rope.pairs, base)));
        rope.magnitude *= (float)(1 + 0.1 * log(factor));
    }

    const char *divisors_name = "rope_freqs.weight";
    const float *divisors = NULL;
    if (tensor_find(builder, divisors_name))
        divisors = tensor_values(builder, divisors_name, rope.pairs, 1);
    float *frequencies = TAKE(builder->arena, float, rope.pairs);
    for (uint32_t i = 0; i < rope.pairs; i++) {
        double share = fmin(1, fmax(0, (i - first) / fmax(last - first, 0.001)));
        double frequency = pow(base, -(double)i / rope.pairs) * (1 - share + share / factor);
        frequency /= divisors ? divisors[i] : 1;
        if (frequency >= 0 && frequency <= 1)
            frequencies[i] = (float)frequency;
        else
            REFUSE(builder, "key %s.rope.scaling.factor or tensor %s is below 1" GGUF_REMEDY,
                   builder->architecture, divisors_name);
    }
    rope.frequencies = frequencies;
    return rope;
}

// The architectures, and the keys that size them.
#include "runtime/model/shape.h"

#define QWEN_HYBRID                                                                                \
    .post_attention_norm = true, .head_norms = true, .gated_attention = true, .delta_nets = true

static const struct architecture architectures[] = {
    {"qwen35", QWEN_HYBRID},
    {"qwen35moe", ROUTING_ALWAYS, QWEN_HYBRID, .shared_expert = true},
    {"qwen3next", ROUTING_ALWAYS, QWEN_HYBRID, .shared_expert = true, .neighbours_share = true},
    {"qwen3", .head_norms = true},
    {"qwen3moe", ROUTING_ALWAYS, .head_norms = true},
    {"llama", ROUTING_OPTIONAL, .adjacent_rope = true},
    {"olmoe", ROUTING_ALWAYS, .whole_norms = true, .raw_expert_weights = true,
     .never_rotated = true},
    {"gpt-oss", ROUTING_ALWAYS, ACTIVATION_OSS, .window_period = 2, .post_attention_norm = true,
     .sinks = true, .biases = true, .never_rotated = true},
    {"maple", ROUTING_ALWAYS, ACTIVATION_CLAMPED, .window_period = 4, .head_norms = true,
     .rope_in_windows_only = true, .never_rotated = true},
};

const struct architecture *architecture_find(const struct gguf *gguf, struct error *error)
{
    struct gguf_string name;
    if (!gguf_get_string(gguf, "general.architecture", &name, error))
        return NULL;
    char known[128] = "";
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        if (gguf_string_is(name, architectures[i].name))
            return &architectures[i];
        list_name(known, sizeof known, architectures[i].name);
    }
    error_set(error, "key general.architecture is \"%.*s\", which is not supported; use one of %s",
              GGUF_SHOWN(name), known);
    return NULL;
}

// Keys that would change the arithmetic in ways that no op offers.
static void refuse_missing_features(struct builder *builder,
                                    const struct architecture *architecture,
                                    uint32_t context_length)
{
    static const struct {
        const char *key;
        float harmless; // besides 0
    } features[] = {
        {"expert_gating_func", 1}, // softmax
        {"expert_weights_scale", 1},
        {"expert_group_count", 1},
        {"leading_dense_block_count", 0},
        {"embedding_scale", 1},
        {"residual_scale", 1},
        {"logit_scale", 1},
        {"attn_logit_softcapping", 0},
        {"final_logit_softcapping", 0},
        {"attention.scale", 0},
        {"attention.clamp_kqv", 0},
        {"attention.max_alibi_bias", 0},
        {"attention.temperature_scale", 0},
        {"rope.scale_linear", 1},
        {"rope.scaling.yarn_attn_factor", 1},
        {"rope.scaling.yarn_ext_factor", 1},
        {"rope.scaling.yarn_log_multiplier", 0},
    };
    const char *found = NULL;
    for (size_t i = 0; i < COUNT_OF(features) && !found; i++) {
        float value = key_number(builder, features[i].key);
        if (value != 0 && value != features[i].harmless)
            found = features[i].key;
    }
    float window = key_number(builder, "attention.sliding_window");
    if (window > 0 && window < (float)context_length && !architecture->window_period)
        found = "attention.sliding_window";
    float window_base = key_number(builder, "rope.freq_base_swa");
    if (window_base != 0 && window_base != key_number(builder, "rope.freq_base"))
        found = "rope.freq_base_swa";
    if (architecture->routing == ROUTING_NEVER && key_number(builder, "expert_count") != 0)
        found = "expert_count";
    const struct gguf_value *causal =
        gguf_find(builder->gguf, key_name(builder, "attention.causal").text);
    if (causal && causal->count && !causal->data[0])
        found = "attention.causal";
    if (found)
        REFUSE(builder, "key %s asks for something that is not supported" USE_ANOTHER,
               key_name(builder, found).text);
}

static void read_attention_shape(struct builder *builder, struct shape *shape,
                                 uint32_t context_length)
{
    struct attention *attention = &shape->attention;
    attention->gated = shape->architecture->gated_attention;
    attention->whole_norm = shape->architecture->whole_norms;
    attention->heads = key_count(builder, "attention.head_count", 0, HEADS_MAX);
    attention->kv_heads =
        key_count(builder, "attention.head_count_kv", attention->heads, HEADS_MAX);
    if (attention->heads % attention->kv_heads)
        REFUSE(builder, "key %s.attention.head_count_kv does not divide head_count" GGUF_REMEDY,
               builder->architecture);
    uint32_t size =
        key_count(builder, "attention.key_length", shape->width / attention->heads, HEAD_SIZE_MAX);
    if (size % 8 || size != key_count(builder, "attention.value_length", size, HEAD_SIZE_MAX))
        REFUSE(builder, "keys %s.attention.key_length and value_length must be one multiple of 8%s",
               builder->architecture, USE_ANOTHER);
    attention->head_size = size;
    attention->rope = rope_read(builder, size, context_length);
    attention->rope.adjacent = shape->architecture->adjacent_rope;
}

static void read_delta_net_shape(struct builder *builder, struct shape *shape)
{
    const char *prefix = builder->architecture;
    struct delta_net *net = &shape->delta_net;
    net->neighbours_share = shape->architecture->neighbours_share;
    net->key_heads = key_count(builder, "ssm.group_count", 0, HEADS_MAX);
    net->value_heads = key_count(builder, "ssm.time_step_rank", 0, HEADS_MAX);
    net->head_size = key_count(builder, "ssm.state_size", 0, DELTA_HEAD_SIZE_MAX);
    if (net->value_heads % net->key_heads)
        REFUSE(builder, "key %s.ssm.group_count does not divide time_step_rank" GGUF_REMEDY,
               prefix);
    if (net->head_size < 32 || __builtin_popcount(net->head_size) != 1)
        REFUSE(builder, "key %s.ssm.state_size is not 32, 64 or 128" USE_ANOTHER, prefix);
    if (key_count(builder, "ssm.inner_size", 0, WIDTH_MAX) != net->value_heads * net->head_size)
        REFUSE(builder, "key %s.ssm.inner_size is not state_size times time_step_rank" USE_ANOTHER,
               prefix);
    if (key_count(builder, "ssm.conv_kernel", 0, UINT32_MAX) != CONVOLUTION_TAPS)
        REFUSE(builder, "key %s.ssm.conv_kernel is not %u" USE_ANOTHER, prefix, CONVOLUTION_TAPS);

    uint32_t interval = key_count(builder, "full_attention_interval", 4, UINT32_MAX);
    float listed[LAYERS_MAX];
    bool has_list = key_layers(builder, "attention.recurrent_layers", shape->layers, listed);
    for (uint32_t layer = 0; layer < shape->layers; layer++)
        shape->layer[layer].recurrent = has_list ? listed[layer] != 0 : (layer + 1) % interval != 0;
}

static bool key_is_list(const struct builder *builder, const char *key)
{
    const struct gguf_value *value = gguf_find(builder->gguf, key_name(builder, key).text);
    return value && value->is_array;
}

static void read_windows(struct builder *builder, struct shape *shape)
{
    const char *key = "attention.sliding_window_pattern";
    uint32_t window = key_count(builder, "attention.sliding_window", 0, UINT32_MAX);
    float listed[LAYERS_MAX];
    bool has_list = key_is_list(builder, key) && key_layers(builder, key, shape->layers, listed);
    uint32_t period = shape->architecture->window_period;
    if (!has_list)
        period = key_count(builder, key, period, UINT32_MAX);
    for (uint32_t layer = 0; layer < shape->layers; layer++)
        if (has_list ? listed[layer] != 0 : (layer + 1) % period != 0)
            shape->layer[layer].window = window;
}

static void read_limits(struct builder *builder, struct shape *shape)
{
    const char *key = "swiglu_clamp_exp";
    float listed[LAYERS_MAX];
    bool has_list = key_is_list(builder, key) && key_layers(builder, key, shape->layers, listed);
    float usual = shape->architecture->activation == ACTIVATION_OSS ? 7 : 0;
    if (!has_list && usual == 0)
        usual = key_number(builder, key);
    for (uint32_t layer = 0; layer < shape->layers; layer++)
        shape->layer[layer].limit = has_list ? listed[layer] : usual;
}

static void read_experts_shape(struct builder *builder, struct shape *shape)
{
    const struct architecture *architecture = shape->architecture;
    struct experts *experts = &shape->experts;
    experts->count = key_count(builder, "expert_count", 0, EXPERTS_MAX);
    experts->used =
        key_count(builder, "expert_used_count", 0, LESSER(experts->count, EXPERTS_USED_MAX));
    experts->normalised = !architecture->raw_expert_weights;
    const char *key = "expert_feed_forward_length";
    if (key_number(builder, key) == 0)
        key = "feed_forward_length";
    shape->middle = key_count(builder, key, 0, WIDTH_MAX);
    if (shape->middle % 32 == 0 && architecture->shared_expert) {
        key = "expert_shared_feed_forward_length";
        shape->shared_middle = key_count(builder, key, 0, WIDTH_MAX);
    }
    if (shape->middle % 32 || shape->shared_middle % 32)
        REFUSE(builder, "key %s is not a multiple of 32" USE_ANOTHER, key_name(builder, key).text);
    if (architecture->activation != ACTIVATION_SILU)
        read_limits(builder, shape);
}

void shape_read(struct builder *builder, struct shape *shape, uint32_t context_length)
{
    const struct architecture *architecture = shape->architecture;
    refuse_missing_features(builder, architecture, context_length);
    if (architecture->never_rotated && builder->hadamard.block)
        REFUSE(builder, "keys prism.hadamard.* are not defined for a %s model" USE_ANOTHER,
               architecture->name);
    shape->width = key_count(builder, "embedding_length", 0, WIDTH_MAX);
    shape->layers = key_count(builder, "block_count", 0, LAYERS_MAX);
    if (key_number(builder, "nextn_predict_layers") != 0)
        shape->draft_layers = key_count(builder, "nextn_predict_layers", 0, shape->layers - 1);
    shape->layers -= shape->draft_layers;
    read_attention_shape(builder, shape, context_length);
    if (architecture->window_period)
        read_windows(builder, shape);
    if (architecture->delta_nets)
        read_delta_net_shape(builder, shape);
    if (architecture->routing == ROUTING_ALWAYS || key_number(builder, "expert_count") != 0)
        read_experts_shape(builder, shape);
    else
        shape->middle = key_count(builder, "feed_forward_length", 0, WIDTH_MAX);
}

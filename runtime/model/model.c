// The architectures: one frame of mixers and feed-forwards, with a few options.
#include "runtime/model/builder.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct architecture {
    const char *name;
    const char *feed_forward_norm;
    bool head_norms, adjacent_rope, gated_attention, delta_nets;
};

static const struct architecture architectures[] = {
    {"llama", "ffn_norm.weight", .adjacent_rope = true},
    {"qwen3", "ffn_norm.weight", .head_norms = true},
    {"qwen35", "post_attention_norm.weight", .head_norms = true, .gated_attention = true,
     .delta_nets = true},
};

// What the keys say. The mixers' numbers rise as the ops are made.
struct shape {
    const struct architecture *architecture;
    uint32_t width, middle, layers, draft_layers;
    bool recurrent[LAYERS_MAX];
    struct attention attention;
    struct delta_net delta_net;
};

static const struct architecture *find_architecture(const struct gguf *gguf, struct error *error)
{
    struct gguf_string name;
    if (!gguf_get_string(gguf, "general.architecture", &name, error))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        if (gguf_string_is(name, architectures[i].name))
            return &architectures[i];
    error_set(error,
              "key general.architecture is \"%.*s\", which is not supported; "
              "use a qwen35, qwen3 or llama model",
              GGUF_SHOWN(name));
    return NULL;
}

// Keys that would change the arithmetic in ways that no op offers.
static void refuse_missing_features(struct builder *builder, uint32_t context_length)
{
    static const struct {
        const char *key;
        float harmless; // besides 0
    } features[] = {
        {"expert_count", 0},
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
    if (window > 0 && window < (float)context_length)
        found = "attention.sliding_window";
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
    for (uint32_t layer = 0; layer < shape->layers; layer++)
        shape->recurrent[layer] = (layer + 1) % interval;
    struct key_name key = key_name(builder, "attention.recurrent_layers");
    struct gguf_value listed;
    if (!gguf_find(builder->gguf, key.text) ||
        !ATTEMPT(builder, gguf_get_integers(builder->gguf, key.text, &listed, builder->error)))
        return;
    if (listed.count < shape->layers)
        REFUSE(builder, "key %s has fewer entries than there are layers" GGUF_REMEDY, key.text);
    for (uint32_t layer = 0; layer < LESSER(shape->layers, listed.count); layer++)
        shape->recurrent[layer] = gguf_integer_at(&listed, layer);
}

static void read_shape(struct builder *builder, struct shape *shape, uint32_t context_length)
{
    shape->width = key_count(builder, "embedding_length", 0, WIDTH_MAX);
    shape->middle = key_count(builder, "feed_forward_length", 0, WIDTH_MAX);
    shape->layers = key_count(builder, "block_count", 0, LAYERS_MAX);
    if (key_number(builder, "nextn_predict_layers") != 0)
        shape->draft_layers = key_count(builder, "nextn_predict_layers", 0, shape->layers - 1);
    shape->layers -= shape->draft_layers;
    read_attention_shape(builder, shape, context_length);
    if (shape->architecture->delta_nets)
        read_delta_net_shape(builder, shape);
}

static struct op begin_op(struct builder *builder, const struct shape *shape, enum op_kind kind,
                          const char *norm)
{
    return (struct op){.kind = kind,
                       .norm = tensor_values(builder, norm, shape->width, 1),
                       .in.inputs = shape->width};
}

static struct op attention_op(struct builder *builder, struct shape *shape)
{
    struct op op = begin_op(builder, shape, OP_ATTENTION, "attn_norm.weight");
    struct attention *attention = &op.attention;
    *attention = shape->attention;
    shape->attention.cache++;
    uint32_t size = attention->head_size;
    tensor_add_part(builder, &op.in, "attn_q.weight", attention_query_values(attention));
    tensor_add_part(builder, &op.in, "attn_k.weight", attention->kv_heads * size);
    tensor_add_part(builder, &op.in, "attn_v.weight", attention->kv_heads * size);
    if (shape->architecture->head_norms) {
        attention->query_norm = tensor_values(builder, "attn_q_norm.weight", size, 1);
        attention->key_norm = tensor_values(builder, "attn_k_norm.weight", size, 1);
    }
    op.out.inputs = attention->heads * size;
    tensor_add_part(builder, &op.out, "attn_output.weight", shape->width);
    return op;
}

static struct op delta_net_op(struct builder *builder, struct shape *shape)
{
    struct op op = begin_op(builder, shape, OP_DELTA_NET, "attn_norm.weight");
    struct delta_net *net = &op.delta_net;
    *net = shape->delta_net;
    shape->delta_net.state++;
    uint32_t heads = net->value_heads, channels = delta_net_channels(net);
    tensor_add_part(builder, &op.in, "attn_qkv.weight", channels);
    tensor_add_part(builder, &op.in, "attn_gate.weight", heads * net->head_size);
    tensor_add_part(builder, &op.in, "ssm_alpha.weight", heads);
    tensor_add_part(builder, &op.in, "ssm_beta.weight", heads);
    net->convolution = tensor_values(builder, "ssm_conv1d.weight", CONVOLUTION_TAPS, channels);
    net->decay_rate = tensor_values(builder, "ssm_a", heads, 1);
    net->decay_bias = tensor_values(builder, "ssm_dt.bias", heads, 1);
    net->head_norm = tensor_values(builder, "ssm_norm.weight", net->head_size, 1);
    for (uint32_t head = 0; head < heads && net->decay_rate; head++)
        if (net->decay_rate[head] > 0)
            REFUSE(builder, "tensor %sssm_a holds a positive number" GGUF_REMEDY, builder->scope);
    op.out.inputs = heads * net->head_size;
    tensor_add_part(builder, &op.out, "ssm_out.weight", shape->width);
    net->grouped = builder->hadamard.heads_grouped && op.out.parts[0].rotated;
    return op;
}

static struct op feed_forward_op(struct builder *builder, const struct shape *shape)
{
    struct op op =
        begin_op(builder, shape, OP_FEED_FORWARD, shape->architecture->feed_forward_norm);
    tensor_add_part(builder, &op.in, "ffn_gate.weight", shape->middle);
    tensor_add_part(builder, &op.in, "ffn_up.weight", shape->middle);
    op.out.inputs = shape->middle;
    tensor_add_part(builder, &op.out, "ffn_down.weight", shape->width);
    return op;
}

static struct op embed_op(struct builder *builder, const struct shape *shape)
{
    const char *name = "token_embd.weight";
    const struct gguf_tensor *table = tensor_find(builder, name);
    uint64_t vocabulary = table ? table->extents[1] : 1;
    if (vocabulary == 0 || vocabulary > VOCABULARY_MAX)
        REFUSE(builder, "tensor %s has %" PRIu64 " rows, and the limits are 1 and %u" USE_ANOTHER,
               name, vocabulary, VOCABULARY_MAX);
    struct op op = {.kind = OP_EMBED, .in.inputs = shape->width};
    tensor_add_part(builder, &op.in, name, (uint32_t)vocabulary);
    const struct gguf_value *tokens = gguf_find(builder->gguf, "tokenizer.ggml.tokens");
    if (tokens && tokens->count != vocabulary)
        REFUSE(builder,
               "key tokenizer.ggml.tokens has %" PRIu64 " entries, but %s has %" PRIu64 "%s",
               tokens->count, name, vocabulary, GGUF_REMEDY);
    if (builder->hadamard.embedding_rotated)
        hadamard_rotate_part(builder, &op.in);
    return op;
}

static struct op head_op(struct builder *builder, const struct shape *shape, const struct op *embed)
{
    struct op op = begin_op(builder, shape, OP_HEAD, "output_norm.weight");
    if (tensor_find(builder, "output.weight"))
        tensor_add_part(builder, &op.in, "output.weight", embed->in.outputs);
    else
        op.in = embed->in;
    return op;
}

static void build_ops(struct builder *builder, struct shape *shape, struct op_list *list)
{
    list->width = shape->width;
    list->epsilon = key_positive(builder, "attention.layer_norm_rms_epsilon", 0);
    list->count = 2 * shape->layers + 2;
    struct op *ops = TAKE(builder->arena, struct op, list->count);
    list->ops = ops;
    ops[0] = embed_op(builder, shape);
    ops[list->count - 1] = head_op(builder, shape, &ops[0]);
    list->vocabulary = ops[0].in.outputs;
    for (uint32_t layer = 0; layer < shape->layers + shape->draft_layers; layer++) {
        snprintf(builder->scope, sizeof builder->scope, "blk.%u.", layer);
        if (layer >= shape->layers) {
            tensors_skip_scope(builder);
            continue;
        }
        *++ops =
            shape->recurrent[layer] ? delta_net_op(builder, shape) : attention_op(builder, shape);
        *++ops = feed_forward_op(builder, shape);
    }
}

static bool build(struct model *model, struct error *error)
{
    struct shape shape = {.architecture = find_architecture(&model->gguf, error)};
    if (!shape.architecture)
        return false;
    model->architecture = shape.architecture->name;
    struct builder builder = {.gguf = &model->gguf,
                              .architecture = model->architecture,
                              .arena = &model->arena,
                              .error = error};
    model->context_length = key_count(&builder, "context_length", 0, UINT32_MAX);
    refuse_missing_features(&builder, model->context_length);
    tensors_begin(&builder);
    hadamard_read(&builder);
    read_shape(&builder, &shape, model->context_length);
    build_ops(&builder, &shape, &model->ops);
    tensors_end(&builder);
    return !builder.failed;
}

static void choose_name(struct model *model, const char *path)
{
    struct gguf_string name;
    struct error absent;
    if (!gguf_get_string(&model->gguf, "general.name", &name, &absent) || name.length == 0) {
        const char *slash = strrchr(path, '/');
        name.bytes = slash ? slash + 1 : path;
        const char *ending = strstr(name.bytes + 1, ".gguf");
        name.length = ending ? (size_t)(ending - name.bytes) : strlen(name.bytes);
    }
    for (size_t i = 0; i < LESSER(name.length, sizeof model->name - 1); i++)
        model->name[i] = (char)(name.bytes[i] >= ' ' && name.bytes[i] <= '~' ? name.bytes[i] : '_');
}

bool model_open(struct model *model, const char *path, struct error *error)
{
    *model = (struct model){0};
    if (!gguf_open(&model->gguf, path, error))
        return false;
    if (!build(model, error)) {
        model_close(model);
        return FAIL_IN(error, "%.200s", path);
    }
    choose_name(model, path);
    return true;
}

void model_close(struct model *model)
{
    gguf_close(&model->gguf);
    arena_free(&model->arena);
}

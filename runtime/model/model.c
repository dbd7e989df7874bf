// Turns a model's tensors into ops.
#include "runtime/model/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static struct op begin_op(struct builder *builder, const struct shape *shape, enum op_kind kind,
                          const char *norm)
{
    return (struct op){.kind = kind,
                       .norm = tensor_values(builder, norm, shape->width, 1),
                       .in.inputs = shape->width};
}

static struct op attention_op(struct builder *builder, struct shape *shape, uint32_t window)
{
    const struct architecture *architecture = shape->architecture;
    struct op op = begin_op(builder, shape, OP_ATTENTION, "attn_norm.weight");
    struct attention *attention = &op.attention;
    *attention = shape->attention;
    shape->attention.cache++;
    attention->window = window;
    if (architecture->rope_in_windows_only && !window)
        attention->rope.pairs = 0;
    uint32_t size = attention->head_size, keys = attention->kv_heads * size;
    uint32_t queries = attention_query_values(attention);
    if (tensor_find(builder, "attn_qkv.weight")) {
        tensor_add_part(builder, &op.in, "attn_qkv.weight", queries + 2 * keys);
    } else {
        tensor_add_part(builder, &op.in, "attn_q.weight", queries);
        tensor_add_part(builder, &op.in, "attn_k.weight", keys);
        tensor_add_part(builder, &op.in, "attn_v.weight", keys);
    }
    bool whole = attention->whole_norm;
    if (architecture->head_norms || whole) {
        attention->query_norm =
            tensor_values(builder, "attn_q_norm.weight", whole ? queries : size, 1);
        attention->key_norm = tensor_values(builder, "attn_k_norm.weight", whole ? keys : size, 1);
    }
    if (architecture->sinks)
        attention->sinks = tensor_values(builder, "attn_sinks.weight", attention->heads, 1);
    op.out.inputs = attention->heads * size;
    tensor_add_part(builder, &op.out, "attn_output.weight", shape->width);
    if (architecture->biases) {
        tensor_add_biases(builder, &op.in, 1);
        tensor_add_biases(builder, &op.out, 1);
    }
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
    if (net->neighbours_share) {
        tensor_add_interleaved(builder, &op.in, "ssm_ba.weight", heads, heads / net->key_heads);
    } else {
        tensor_add_part(builder, &op.in, "ssm_alpha.weight", heads);
        tensor_add_part(builder, &op.in, "ssm_beta.weight", heads);
    }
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

static const char *feed_forward_norm(const struct shape *shape)
{
    return shape->architecture->post_attention_norm ? "post_attention_norm.weight"
                                                    : "ffn_norm.weight";
}

static struct op feed_forward_op(struct builder *builder, const struct shape *shape)
{
    struct op op = begin_op(builder, shape, OP_FEED_FORWARD, feed_forward_norm(shape));
    tensor_add_part(builder, &op.in, "ffn_gate.weight", shape->middle);
    tensor_add_part(builder, &op.in, "ffn_up.weight", shape->middle);
    op.out.inputs = shape->middle;
    tensor_add_part(builder, &op.out, "ffn_down.weight", shape->width);
    return op;
}

static struct op experts_op(struct builder *builder, const struct shape *shape, float limit)
{
    struct op op = begin_op(builder, shape, OP_EXPERTS, feed_forward_norm(shape));
    struct experts *experts = &op.experts;
    *experts = shape->experts;
    experts->activation = limit > 0 ? shape->architecture->activation : ACTIVATION_SILU;
    experts->limit = limit;
    uint32_t count = experts->count, middle = shape->middle, shared = shape->shared_middle;
    if (shared) {
        tensor_add_part(builder, &op.in, "ffn_gate_shexp.weight", shared);
        tensor_add_part(builder, &op.in, "ffn_up_shexp.weight", shared);
        op.out.inputs = shared;
        tensor_add_part(builder, &op.out, "ffn_down_shexp.weight", shape->width);
    }
    tensor_add_part(builder, &op.in, "ffn_gate_inp.weight", count);
    if (shared)
        tensor_add_part(builder, &op.in, "ffn_gate_inp_shexp.weight", 1);

    experts->gate_up.inputs = shape->width;
    const char *fused = "ffn_gate_up_exps.weight";
    if (tensor_find(builder, fused)) {
        tensor_add_experts(builder, &experts->gate_up, fused, 2 * middle, count);
    } else {
        tensor_add_experts(builder, &experts->gate_up, "ffn_gate_exps.weight", middle, count);
        tensor_add_experts(builder, &experts->gate_up, "ffn_up_exps.weight", middle, count);
    }
    experts->down.inputs = middle;
    tensor_add_experts(builder, &experts->down, "ffn_down_exps.weight", shape->width, count);
    if (shape->architecture->biases) {
        tensor_add_biases(builder, &op.in, 1);
        tensor_add_biases(builder, &experts->gate_up, count);
        tensor_add_biases(builder, &experts->down, count);
    }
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
        struct layer_shape own = shape->layer[layer];
        *++ops =
            own.recurrent ? delta_net_op(builder, shape) : attention_op(builder, shape, own.window);
        *++ops = shape->experts.count ? experts_op(builder, shape, own.limit)
                                      : feed_forward_op(builder, shape);
    }
}

static bool build(struct model *model, struct error *error)
{
    struct shape shape = {.architecture = architecture_find(&model->gguf, error)};
    if (!shape.architecture)
        return false;
    model->architecture = shape.architecture->name;
    struct builder builder = {.gguf = &model->gguf,
                              .architecture = model->architecture,
                              .arena = &model->arena,
                              .error = error};
    model->context_length = key_count(&builder, "context_length", 0, UINT32_MAX);
    tensors_begin(&builder);
    hadamard_read(&builder);
    shape_read(&builder, &shape, model->context_length);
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

#include "runtime/check/synthetic.h"

#include "kernels/step.h"

#include <immintrin.h>
#include <math.h>
#include <string.h>

struct arena synthetic_arena;
static uint32_t dice;

int synthetic_begin(void **state)
{
    (void)state;
    dice = 0;
    return 0;
}

int synthetic_end(void **state)
{
    (void)state;
    arena_free(&synthetic_arena);
    return 0;
}

uint32_t synthetic_roll(uint32_t sides)
{
    return draw_mix(++dice) % sides;
}

float synthetic_uniform(float least, float most)
{
    return least + (most - least) * ((float)synthetic_roll(1 << 23) + 0.5F) * 0x1p-23F;
}

float synthetic_gaussian(void)
{
    float radius = sqrtf(-2 * logf(synthetic_uniform(0, 1)));
    return radius * cosf(synthetic_uniform(0, 2 * (float)M_PI));
}

float *synthetic_uniforms(size_t count, float least, float most)
{
    float *values = TAKE(&synthetic_arena, float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = synthetic_uniform(least, most);
    return values;
}

// ---- Matrices ----

static void draw_number(uint8_t *bytes, const struct format *format)
{
    float value = synthetic_gaussian() * SYNTHETIC_WEIGHT;
    uint16_t half = _cvtss_sh(value, 0);
    const uint8_t *high_bytes = (const uint8_t *)(&value + 1) - format->block_bytes;
    memcpy(bytes, format->id == FORMAT_F16 ? (const uint8_t *)&half : high_bytes,
           format->block_bytes);
}

// Random bytes, again and again until they decode to weights of the right size. So no format's
// layout is written here, and all its bits are exercised.
static void draw_block(uint8_t *bytes, const struct format *format)
{
    const struct matrix block = {"block", format, format->block_values, 1, bytes};
    bool two_bits = format->trits_per_scale && 4 * format->block_bytes > format->block_values;
    for (float size = 0; !(size > SYNTHETIC_WEIGHT / 2 && size < SYNTHETIC_WEIGHT * 2);) {
        for (uint32_t i = 0; i < format->block_bytes; i++) {
            uint32_t byte = synthetic_roll(256), plus_twos = two_bits ? byte & byte << 1 & 0xaa : 0;
            bytes[i] = (uint8_t)(byte ^ plus_twos);
        }
        float values[256], squares = 0;
        matrix_decode_row(values, &block, 0);
        for (uint32_t i = 0; i < block.inputs; i++)
            squares += values[i] * values[i];
        size = sqrtf(squares / (float)block.inputs);
    }
}

struct matrix synthetic_matrix(enum format_id id, uint32_t inputs, uint32_t outputs)
{
    const struct format *format = format_find(id);
    size_t each = format->block_bytes, count = (size_t)inputs / format->block_values * outputs;
    size_t distinct = format->block_values == 1 ? 1 << 14 : 1 << 8;
    uint8_t *data = arena_take(&synthetic_arena, count, each);
    for (size_t i = 0; i < count; i++) {
        if (i >= distinct)
            memcpy(data + i * each, data + synthetic_roll(distinct) * each, each);
        else
            (format->block_values == 1 ? draw_number : draw_block)(data + i * each, format);
    }
    return (struct matrix){format->name, format, inputs, outputs, data};
}

struct matrix synthetic_floats(const float *values, uint32_t inputs, uint32_t outputs)
{
    return (struct matrix){"floats", format_find(FORMAT_F32), inputs, outputs,
                           (const uint8_t *)values};
}

struct rotation synthetic_rotation(uint32_t block, uint32_t width)
{
    float *signs = block ? TAKE(&synthetic_arena, float, width) : NULL;
    for (uint32_t i = 0; signs && i < width; i++)
        signs[i] = synthetic_roll(2) ? 1 : -1;
    return (struct rotation){block, signs};
}

struct projection_part *synthetic_add_part(struct projection *projection, struct matrix matrix)
{
    struct projection_part *part = &projection->parts[projection->part_count++];
    *part = (struct projection_part){matrix, projection->rotation.block != 0};
    projection->inputs = matrix.inputs;
    projection->outputs += matrix.outputs;
    return part;
}

// ---- Ops ----

// Adds the rows of `copies` experts, of which the projection counts one.
static void add_copies(const struct synthetic *model, struct projection *projection,
                       uint32_t inputs, uint32_t outputs, uint32_t copies)
{
    if (!projection->part_count)
        projection->rotation = synthetic_rotation(model->block, inputs);
    struct matrix matrix = synthetic_matrix(model->format, inputs, outputs * copies);
    matrix.outputs = outputs;
    struct projection_part *part = synthetic_add_part(projection, matrix);
    if (model->biased)
        part->bias = synthetic_uniforms((size_t)outputs * copies, -0.1F, 0.1F);
}

static void add_in(const struct synthetic *model, struct op *op, uint32_t outputs)
{
    add_copies(model, &op->in, model->list.width, outputs, 1);
}

static void add_out(const struct synthetic *model, struct op *op, uint32_t inputs)
{
    add_copies(model, &op->out, inputs, model->list.width, 1);
}

// Real models keep their few gates and their routers in floats, and unrotated.
static struct projection_part *add_gates(const struct synthetic *model, struct op *op,
                                         uint32_t count)
{
    struct projection_part *part =
        synthetic_add_part(&op->in, synthetic_matrix(FORMAT_F32, model->list.width, count));
    part->rotated = false;
    return part;
}

static struct op *add_op(struct synthetic *model, enum op_kind kind)
{
    struct op *op = &model->ops[model->list.count++];
    float gain = 1 / (SYNTHETIC_WEIGHT * sqrtf((float)model->list.width));
    op->kind = kind;
    if (kind != OP_EMBED)
        op->norm = synthetic_uniforms(model->list.width, gain / 2, gain * 3 / 2);
    return op;
}

float *synthetic_embed(struct synthetic *model, uint32_t width, uint32_t tokens)
{
    model->list = (struct op_list){.width = width, .epsilon = 1e-6F, .ops = model->ops};
    float *rows = TAKE(&synthetic_arena, float, (size_t)(tokens + 1) * width);
    for (uint32_t i = 0; i < (tokens + 1) * width; i++)
        rows[i] = i < tokens * width
                      ? _cvtsh_ss(_cvtss_sh(synthetic_gaussian() * SYNTHETIC_WEIGHT, 0))
                      : NAN;
    synthetic_add_part(&add_op(model, OP_EMBED)->in, synthetic_floats(rows, width, tokens + 1));
    return rows;
}

struct op *synthetic_attention(struct synthetic *model, struct attention attention, bool normed)
{
    struct op *op = add_op(model, OP_ATTENTION);
    uint32_t size = attention.head_size, whole = attention.whole_norm;
    attention.cache = model->attention_count++;
    if (normed) {
        // Above 1, so that a few keys stand out and each of them matters.
        attention.query_norm =
            synthetic_uniforms((size_t)(whole ? attention.heads : 1) * size, 1, 2);
        attention.key_norm =
            synthetic_uniforms((size_t)(whole ? attention.kv_heads : 1) * size, 1, 2);
    }
    attention.rope.magnitude = synthetic_uniform(1, 1.2F);
    attention.rope.frequencies = synthetic_uniforms(attention.rope.pairs, 0, 1);
    op->attention = attention;
    add_in(model, op, attention_query_values(&attention));
    add_in(model, op, attention.kv_heads * size);
    add_in(model, op, attention.kv_heads * size);
    add_out(model, op, attention.heads * size);
    return op;
}

struct op *synthetic_delta_net(struct synthetic *model, struct delta_net net)
{
    struct op *op = add_op(model, OP_DELTA_NET);
    net.state = model->delta_net_count++;
    net.convolution =
        synthetic_uniforms((size_t)delta_net_channels(&net) * CONVOLUTION_TAPS, -1, 1);
    net.decay_rate = synthetic_uniforms(net.value_heads, -0.2F, -0.01F);
    net.decay_bias = synthetic_uniforms(net.value_heads, -5, 1);
    net.head_norm = synthetic_uniforms(net.head_size, 0.5F, 1.5F);
    op->delta_net = net;
    add_in(model, op, delta_net_channels(&net));
    add_in(model, op, net.value_heads * net.head_size);
    add_gates(model, op, net.value_heads);
    add_gates(model, op, net.value_heads);
    add_out(model, op, net.value_heads * net.head_size);
    return op;
}

struct op *synthetic_feed_forward(struct synthetic *model, uint32_t middle)
{
    struct op *op = add_op(model, OP_FEED_FORWARD);
    add_in(model, op, middle);
    add_in(model, op, middle);
    add_out(model, op, middle);
    return op;
}

struct op *synthetic_experts(struct synthetic *model, struct experts experts, uint32_t middle,
                             uint32_t shared_middle)
{
    struct op *op =
        shared_middle ? synthetic_feed_forward(model, shared_middle) : add_op(model, OP_EXPERTS);
    op->kind = OP_EXPERTS;
    add_gates(model, op, experts.count)->bias =
        model->biased ? synthetic_uniforms(experts.count, -1, 1) : NULL;
    if (shared_middle)
        add_gates(model, op, 1);
    add_copies(model, &experts.gate_up, model->list.width, middle, experts.count);
    add_copies(model, &experts.gate_up, model->list.width, middle, experts.count);
    add_copies(model, &experts.down, middle, model->list.width, experts.count);
    op->experts = experts;
    return op;
}

struct op *synthetic_head(struct synthetic *model, uint32_t vocabulary)
{
    struct op *op = add_op(model, OP_HEAD);
    model->biased = false;
    model->list.vocabulary = vocabulary;
    add_in(model, op, vocabulary);
    return op;
}

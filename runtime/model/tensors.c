#include "runtime/model/builder.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

// May wrap around for an absurd shape, so it never serves as a bound.
static uint64_t stored_bytes(const struct gguf_tensor *tensor, const struct format *format)
{
    uint64_t bytes = tensor->extents[0] / format->block_values * format->block_bytes;
    for (size_t i = 1; i < GGUF_RANK_MAX; i++)
        bytes *= tensor->extents[i];
    return bytes;
}

static bool fills_its_room(const struct gguf *gguf, const struct gguf_tensor *tensor,
                           enum format_id id)
{
    const struct format *format = format_find(id);
    return tensor->extents[0] % format->block_values == 0 &&
           tensor->room - stored_bytes(tensor, format) < gguf->alignment;
}

// Type 42 once had the layout that is now PQ2_0. Only the tensors' sizes tell which a file has.
static void settle_type_42(struct builder *builder)
{
    const struct gguf *gguf = builder->gguf;
    const struct gguf_tensor *legacy = NULL, *current = NULL;
    for (uint32_t i = 0; i < gguf->tensor_count; i++) {
        const struct gguf_tensor *tensor = &gguf->tensors[i];
        bool as_legacy = fills_its_room(gguf, tensor, FORMAT_PQ2_0);
        if (tensor->type == FORMAT_Q2_0 && as_legacy != fills_its_room(gguf, tensor, FORMAT_Q2_0))
            *(as_legacy ? &legacy : &current) = tensor;
    }
    if (legacy && current)
        REFUSE(builder, "tensor %s has the size of Q2_0 in blocks of 128, but %s in blocks of 64%s",
               legacy->name, current->name, GGUF_REMEDY);
    builder->legacy_q2_0 = legacy;
}

void tensors_begin(struct builder *builder)
{
    builder->marks = TAKE(builder->arena, struct tensor_marks, builder->gguf->tensor_count);
    settle_type_42(builder);
}

const struct gguf_tensor *tensor_find(const struct builder *builder, const char *name)
{
    char full_name[96];
    snprintf(full_name, sizeof full_name, "%s%s", builder->scope, name);
    return gguf_find_tensor(builder->gguf, full_name);
}

static struct tensor_marks *marks_of(const struct builder *builder,
                                     const struct gguf_tensor *tensor)
{
    return &builder->marks[tensor - builder->gguf->tensors];
}

// Names the type, so that an owner can tell which download to avoid.
static bool refuse_type(const struct gguf_tensor *tensor, struct error *error)
{
    static const char *const foreign[] = {[19] = "IQ1_S", [29] = "IQ1_M", [40] = "NVFP4"};
    uint32_t type = tensor->type;
    char known[256] = "";
    for (size_t i = 0; format_at(i); i++)
        list_name(known, sizeof known, format_at(i)->name);
    return FAIL(error, "tensor %s has type %u (%s), which is not supported; use one of %s",
                tensor->name, type,
                type < COUNT_OF(foreign) && foreign[type] ? foreign[type] : "unknown", known);
}

static const struct format *format_of(const struct builder *builder,
                                      const struct gguf_tensor *tensor)
{
    bool legacy = tensor->type == FORMAT_Q2_0 && builder->legacy_q2_0;
    return format_find(legacy ? FORMAT_PQ2_0 : tensor->type);
}

static bool check_room(const struct gguf *gguf, const struct gguf_tensor *tensor,
                       const struct format *format, uint64_t bytes, struct error *error)
{
    if (bytes > tensor->room)
        return FAIL(error, "tensor %s is cut off after %" PRIu64 " of its %" PRIu64 " bytes%s",
                    tensor->name, tensor->room, bytes, GGUF_REMEDY);
    // Nothing else would notice a type that was changed to a smaller one.
    if (!tensor->ends_file && tensor->room - bytes >= gguf->alignment)
        return FAIL(error, "tensor %s takes %" PRIu64 " bytes, but %s needs %" PRIu64 GGUF_REMEDY,
                    tensor->name, tensor->room, format->name, bytes);
    return true;
}

// The caller sets the matrix's sizes, and this the rest.
static bool read_matrix(const struct builder *builder, struct matrix *matrix, const char *name,
                        uint32_t experts, struct error *error)
{
    const struct gguf_tensor *tensor = tensor_find(builder, name);
    if (!tensor)
        return FAIL(error, "tensor %s%s is missing" GGUF_REMEDY, builder->scope, name);
    matrix->format = format_of(builder, tensor);
    if (!matrix->format)
        return refuse_type(tensor, error);
    const uint64_t *has = tensor->extents;
    if (has[0] != matrix->inputs || has[1] != matrix->outputs)
        return FAIL(error, "tensor %s is %" PRIu64 " x %" PRIu64 ", but the keys make it %u x %u%s",
                    tensor->name, has[0], has[1], matrix->inputs, matrix->outputs, GGUF_REMEDY);
    if (has[2] != experts || has[3] != 1)
        return FAIL(error,
                    "tensor %s holds %" PRIu64 " x %" PRIu64 " matrices, but the keys make it %u%s",
                    tensor->name, has[2], has[3], experts, GGUF_REMEDY);
    if (matrix->inputs % matrix->format->block_values)
        return FAIL(error, "tensor %s has rows of %u, which are not whole blocks of %s" GGUF_REMEDY,
                    tensor->name, matrix->inputs, matrix->format->name);
    if (!check_room(builder->gguf, tensor, matrix->format, experts * matrix_bytes(matrix), error))
        return false;
    matrix->name = tensor->name;
    matrix->data = tensor->data;
    matrix->mapped = true;
    marks_of(builder, tensor)->used = true;
    return true;
}

const float *tensor_values(struct builder *builder, const char *name, uint32_t inner,
                           uint32_t outer)
{
    struct matrix matrix = {.inputs = inner, .outputs = outer};
    if (!ATTEMPT(builder, read_matrix(builder, &matrix, name, 1, builder->error)))
        return NULL;
    if (matrix.format->block_values != 1) {
        REFUSE(builder, "tensor %s is %s, but must be F32, F16 or BF16" GGUF_REMEDY, matrix.name,
               matrix.format->name);
        return NULL;
    }
    // Decoders take eight values at a time, so the last few go through a padded copy.
    size_t count = (size_t)inner * outer, whole = count / 8 * 8, size = matrix.format->block_bytes;
    float *values = TAKE(builder->arena, float, whole + 8);
    uint8_t last[8 * sizeof(float)] = {0};
    memcpy(last, matrix.data + whole * size, (count - whole) * size);
    matrix.format->decode(values, matrix.data, whole);
    matrix.format->decode(values + whole, last, 8);
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            REFUSE(builder, "tensor %s holds a number that is not finite" GGUF_REMEDY, matrix.name);
    return values;
}

void tensor_add_experts(struct builder *builder, struct projection *projection, const char *name,
                        uint32_t outputs, uint32_t experts)
{
    struct matrix *matrix = &projection->parts[projection->part_count++].matrix;
    *matrix = (struct matrix){.inputs = projection->inputs, .outputs = outputs};
    projection->outputs += outputs;
    if (!ATTEMPT(builder, read_matrix(builder, matrix, name, experts, builder->error)))
        return;
    if (matrix->inputs % 8)
        REFUSE(builder, "tensor %s has rows of %u, which is not a multiple of 8" USE_ANOTHER,
               matrix->name, matrix->inputs);
    struct tensor_marks *marks = marks_of(builder, tensor_find(builder, name));
    if (marks->rotated)
        hadamard_rotate_part(builder, projection);
    marks->rotated = false;
}

void tensor_add_part(struct builder *builder, struct projection *projection, const char *name,
                     uint32_t outputs)
{
    tensor_add_experts(builder, projection, name, outputs, 1);
}

void tensor_add_interleaved(struct builder *builder, struct projection *projection,
                            const char *name, uint32_t outputs, uint32_t run)
{
    tensor_add_part(builder, projection, name, 2 * outputs);
    if (builder->failed)
        return;
    struct projection_part *parts = &projection->parts[projection->part_count++ - 1];
    const struct projection_part both = parts[0];
    size_t run_bytes = run * matrix_row_bytes(&both.matrix);
    for (size_t i = 0; i < 2; i++) {
        uint8_t *rows = TAKE(builder->arena, uint8_t, matrix_bytes(&both.matrix) / 2);
        for (size_t turn = 0; turn < outputs / run; turn++)
            memcpy(rows + turn * run_bytes, both.matrix.data + (2 * turn + 1 - i) * run_bytes,
                   run_bytes);
        parts[i] = both;
        parts[i].matrix.outputs = outputs;
        parts[i].matrix.data = rows;
        parts[i].matrix.mapped = false;
    }
}

void tensor_add_biases(struct builder *builder, struct projection *projection, uint32_t experts)
{
    for (uint32_t i = 0; i < projection->part_count && !builder->failed; i++) {
        struct projection_part *part = &projection->parts[i];
        const char *stem = part->matrix.name + strlen(builder->scope);
        char name[64];
        snprintf(name, sizeof name, "%.*s.bias", (int)strcspn(stem, "."), stem);
        part->bias = tensor_values(builder, name, part->matrix.outputs, experts);
    }
}

void tensors_skip_scope(struct builder *builder)
{
    const struct gguf *gguf = builder->gguf;
    for (uint32_t i = 0; i < gguf->tensor_count; i++) {
        const struct gguf_tensor *tensor = &gguf->tensors[i];
        if (strncmp(tensor->name, builder->scope, strlen(builder->scope)) != 0)
            continue;
        builder->marks[i] = (struct tensor_marks){.used = true};
        const struct format *format = format_of(builder, tensor);
        if (format)
            ATTEMPT(builder,
                    check_room(gguf, tensor, format, stored_bytes(tensor, format), builder->error));
    }
}

void tensors_end(struct builder *builder)
{
    for (uint32_t i = 0; i < builder->gguf->tensor_count; i++) {
        const char *name = builder->gguf->tensors[i].name;
        if (!builder->marks[i].used)
            REFUSE(builder, "tensor %s is not supported in a %s model" USE_ANOTHER, name,
                   builder->architecture);
        if (builder->marks[i].rotated)
            REFUSE(builder, "key prism.hadamard.weight_names lists %s, which is no matrix%s", name,
                   GGUF_REMEDY);
    }
}

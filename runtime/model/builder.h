// Checked reads of a model's keys and tensors. Private to runtime/model.
//
// The first fault is kept and sets `failed`. Later reads still return harmless values (a count is
// never 0), so an architecture reads as a list, without a test after each line.
#pragma once

#include "runtime/base/limits.h"
#include "runtime/model/model.h"

#define USE_ANOTHER "; use another model"

// What is known of each of the file's tensors.
struct tensor_marks {
    bool used, rotated;
};

struct signs {
    uint32_t width;
    const float *values;
};

// The prism.hadamard.* keys.
struct hadamard {
    uint32_t block; // 0 where the file has none
    bool all_positive, embedding_rotated, tied_head, heads_grouped;
    uint32_t width_count;
    struct signs signs[SIGN_WIDTHS_MAX];
};

struct builder {
    const struct gguf *gguf;
    const char *architecture;
    struct arena *arena;
    struct error *error;
    bool failed;
    bool legacy_q2_0;           // type 42 has 128 weights to a block
    struct tensor_marks *marks; // in the order of gguf->tensors
    struct hadamard hadamard;
    char scope[24]; // put before the names of tensors: "blk.7." or nothing
};

// Runs `call`, which may set the builder's error, unless there has been a fault. True if all is
// well.
#define ATTEMPT(builder, call) builder_note(builder, !(builder)->failed && (call))
#define REFUSE(builder, ...) ((void)ATTEMPT(builder, FAIL((builder)->error, __VA_ARGS__)))

static inline bool builder_note(struct builder *builder, bool well)
{
    builder->failed = !well;
    return well;
}

// Keys, less the architecture's prefix. A `fallback` of 0 makes the key required.

struct key_name {
    char text[96];
};

struct key_name key_name(const struct builder *builder, const char *key);
bool key_exists(const struct builder *builder, const char *key);
uint32_t key_count(struct builder *builder, const char *key, uint32_t fallback, uint32_t most);
float key_positive(struct builder *builder, const char *key, float fallback);
// 0 where the key is absent.
float key_number(struct builder *builder, const char *key);

// A list with an entry for each layer. False where the key is absent or wrong.
bool key_layers(struct builder *builder, const char *key, uint32_t layers, float *entries);

// Adds a name to a list for a message.
void list_name(char *list, size_t size, const char *name);

// Tensors, less the scope.

void tensors_begin(struct builder *builder);
const struct gguf_tensor *tensor_find(const struct builder *builder, const char *name);
// Its values as f32, all finite.
const float *tensor_values(struct builder *builder, const char *name, uint32_t inner,
                           uint32_t outer);
// Adds a matrix to a projection whose `inputs` is set.
void tensor_add_part(struct builder *builder, struct projection *projection, const char *name,
                     uint32_t outputs);
// The same for the matrices of `experts` experts in one tensor.
void tensor_add_experts(struct builder *builder, struct projection *projection, const char *name,
                        uint32_t outputs, uint32_t experts);
// Adds two matrices whose rows take turns in the tensor, `run` at a time. The one that has the
// first turn comes second.
void tensor_add_interleaved(struct builder *builder, struct projection *projection,
                            const char *name, uint32_t outputs, uint32_t run);
// Gives each part of the projection the bias that is named after its matrix.
void tensor_add_biases(struct builder *builder, struct projection *projection, uint32_t experts);
void tensors_skip_scope(struct builder *builder);
// Refuses a model with tensors that nothing read: it would run, and be wrong.
void tensors_end(struct builder *builder);

void hadamard_read(struct builder *builder);
// Makes the projection's last part read the rotated vector.
void hadamard_rotate_part(struct builder *builder, struct projection *projection);

struct rope rope_read(struct builder *builder, uint32_t head_size, uint32_t context_length);

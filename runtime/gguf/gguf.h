// The GGUF container: mapped, read-only, and checked once, so that no later read can leave the
// file.
#pragma once

#include "runtime/base/arena.h"
#include "runtime/base/error.h"

// Ends a message about a file that breaks the format's rules.
#define GGUF_REMEDY "; download or convert the model again"

enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
};

// Lies in the file, and has no terminator.
struct gguf_string {
    const char *bytes;
    size_t length;
};

// The arguments for "%.*s", cut to a length that suits a message.
#define GGUF_SHOWN(string) (int)LESSER((string).length, 96), (string).bytes

// `count` elements of `type`, which is never GGUF_ARRAY. A lone value is one element.
struct gguf_value {
    enum gguf_type type;
    bool is_array;
    uint64_t count;
    const uint8_t *data;
};

enum { GGUF_RANK_MAX = 4 };

struct gguf_tensor {
    char name[128];
    uint32_t type;
    uint64_t extents[GGUF_RANK_MAX]; // 1 past its rank
    const uint8_t *data;
    uint64_t room; // bytes before the next tensor or the end; not checked against `type`
    bool ends_file;
};

struct gguf {
    uint32_t alignment;
    uint32_t key_count, tensor_count, file_count;
    struct gguf_key *keys;       // the first file's
    struct gguf_tensor *tensors; // of all files, by name
    struct gguf_file *files;
    uint64_t stamp; // changes when a file is replaced or written
    struct arena arena;
};

// `path` may name any part of a split model. A failure leaves nothing to close.
bool gguf_open(struct gguf *gguf, const char *path, struct error *error);
void gguf_close(struct gguf *gguf);

// Each is NULL where the file has none of that name.
const struct gguf_value *gguf_find(const struct gguf *gguf, const char *key);
const struct gguf_tensor *gguf_find_tensor(const struct gguf *gguf, const char *name);

// These fail, naming the key, if it is absent or of another kind. Ask gguf_find first about a key
// that may be absent. Any integer type serves as an integer, and any number as a float.
bool gguf_get_u32(const struct gguf *gguf, const char *key, uint32_t *number, struct error *error);
bool gguf_get_float(const struct gguf *gguf, const char *key, float *number, struct error *error);
// The first `count` of an array of numbers or booleans.
bool gguf_get_floats(const struct gguf *gguf, const char *key, float *numbers, uint32_t count,
                     struct error *error);
bool gguf_get_bool(const struct gguf *gguf, const char *key, bool *truth, struct error *error);
bool gguf_get_string(const struct gguf *gguf, const char *key, struct gguf_string *string,
                     struct error *error);
bool gguf_get_integers(const struct gguf *gguf, const char *key, struct gguf_value *array,
                       struct error *error);
bool gguf_get_strings(const struct gguf *gguf, const char *key, struct gguf_value *array,
                      struct error *error);

// One element of an array of integers or booleans.
int64_t gguf_integer_at(const struct gguf_value *array, uint64_t index);

// Removes the first string from an array that has one, and returns it.
struct gguf_string gguf_take_string(struct gguf_value *array);

bool gguf_string_is(struct gguf_string string, const char *text);

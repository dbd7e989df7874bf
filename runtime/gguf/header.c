#include "runtime/gguf/header.h"

#include "runtime/base/limits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_ALIGNMENT = 32 };

// A read past the end gives zeros and sets `overrun`, which stays set.
struct cursor {
    const uint8_t *at, *end;
    bool overrun;
};

static const uint8_t *skip(struct cursor *cursor, uint64_t count, size_t size)
{
    const uint8_t *start = cursor->at;
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > (size_t)(cursor->end - start))
        cursor->overrun = true;
    cursor->at = cursor->overrun ? cursor->end : start + bytes;
    return start;
}

static uint64_t read_number(struct cursor *cursor, size_t size)
{
    uint64_t number = 0;
    const uint8_t *bytes = skip(cursor, 1, size);
    if (!cursor->overrun)
        memcpy(&number, bytes, size);
    return number;
}

static struct gguf_string read_string(struct cursor *cursor)
{
    uint64_t length = read_number(cursor, 8);
    const char *bytes = (const char *)skip(cursor, length, 1);
    return (struct gguf_string){bytes, cursor->overrun ? 0 : length};
}

uint32_t gguf_type_bytes(uint32_t type)
{
    static const uint8_t bytes[] = {
        [GGUF_U8] = 1,  [GGUF_I8] = 1,  [GGUF_BOOL] = 1, [GGUF_U16] = 2,
        [GGUF_I16] = 2, [GGUF_U32] = 4, [GGUF_I32] = 4,  [GGUF_F32] = 4,
        [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8,
    };
    return type < COUNT_OF(bytes) ? bytes[type] : 0;
}

static bool read_key(struct cursor *cursor, struct gguf_key *key, uint32_t number,
                     struct error *error)
{
    key->name = read_string(cursor);
    if (cursor->overrun)
        return FAIL(error, "the name of key %u runs past the end of the file" GGUF_REMEDY, number);
    uint32_t type = (uint32_t)read_number(cursor, 4);
    struct gguf_value value = {.is_array = type == GGUF_ARRAY, .count = 1};
    if (value.is_array) {
        type = (uint32_t)read_number(cursor, 4);
        value.count = read_number(cursor, 8);
    }
    if (type != GGUF_STRING && !gguf_type_bytes(type))
        return FAIL(error, "key %.*s holds values of the unknown type %u" GGUF_REMEDY,
                    GGUF_SHOWN(key->name), type);
    value.type = type;
    value.data = skip(cursor, value.count, gguf_type_bytes(type));
    if (type == GGUF_STRING && value.count > GGUF_STRINGS_MAX)
        return FAIL(error, "key %.*s has %" PRIu64 " strings, and the limit is %u" GGUF_REMEDY,
                    GGUF_SHOWN(key->name), value.count, GGUF_STRINGS_MAX);
    for (uint64_t i = 0; type == GGUF_STRING && i < value.count && !cursor->overrun; i++)
        read_string(cursor);
    if (cursor->overrun)
        return FAIL(error, "key %.*s runs past the end of the file" GGUF_REMEDY,
                    GGUF_SHOWN(key->name));
    key->value = value;
    return true;
}

int gguf_compare_keys(const void *left, const void *right)
{
    const struct gguf_key *a = left, *b = right;
    if (a->name.length != b->name.length)
        return a->name.length < b->name.length ? -1 : 1;
    return memcmp(a->name.bytes, b->name.bytes, a->name.length);
}

static bool read_keys(struct cursor *cursor, struct gguf *gguf, struct error *error)
{
    for (uint32_t i = 0; i < gguf->key_count; i++)
        if (!read_key(cursor, &gguf->keys[i], i, error))
            return false;
    qsort(gguf->keys, gguf->key_count, sizeof *gguf->keys, gguf_compare_keys);
    for (uint32_t i = 1; i < gguf->key_count; i++)
        if (gguf_compare_keys(&gguf->keys[i - 1], &gguf->keys[i]) == 0)
            return FAIL(error, "key %.*s occurs twice" GGUF_REMEDY, GGUF_SHOWN(gguf->keys[i].name));

    const char *key = "general.alignment";
    gguf->alignment = DEFAULT_ALIGNMENT;
    if (gguf_find(gguf, key) && !gguf_get_u32(gguf, key, &gguf->alignment, error))
        return false;
    if (__builtin_popcount(gguf->alignment) != 1)
        return FAIL(error, "key %s is %u, not a power of two" GGUF_REMEDY, key, gguf->alignment);
    return true;
}

// Leaves the tensor's offset in `room`.
static bool read_tensor(struct cursor *cursor, struct gguf_tensor *tensor, uint32_t number,
                        struct error *error)
{
    struct gguf_string name = read_string(cursor);
    if (cursor->overrun || name.length >= sizeof tensor->name || memchr(name.bytes, 0, name.length))
        return FAIL(error, "the name of tensor %u is cut off or damaged" GGUF_REMEDY, number);
    memcpy(tensor->name, name.bytes, name.length);
    uint32_t rank = (uint32_t)read_number(cursor, 4);
    if (rank > GGUF_RANK_MAX)
        return FAIL(error, "tensor %s has %u dimensions" GGUF_REMEDY, tensor->name, rank);
    for (uint32_t i = 0; i < GGUF_RANK_MAX; i++)
        tensor->extents[i] = i < rank ? read_number(cursor, 8) : 1;
    tensor->type = (uint32_t)read_number(cursor, 4);
    tensor->room = read_number(cursor, 8);
    if (cursor->overrun)
        return FAIL(error, "the file ends in the record of tensor %s" GGUF_REMEDY, tensor->name);
    return true;
}

static bool place_tensors(struct gguf *gguf, struct gguf_file file, size_t header_bytes,
                          struct error *error)
{
    size_t start = LESSER(ROUND_UP(header_bytes, gguf->alignment), file.size);
    uint64_t data_bytes = file.size - start, earliest = 0;
    struct gguf_tensor *end = gguf->tensors + gguf->tensor_count;
    for (struct gguf_tensor *tensor = gguf->tensors; tensor < end; tensor++) {
        uint64_t offset = tensor->room;
        if (offset >= data_bytes)
            return FAIL(error, "the file ends before tensor %s" GGUF_REMEDY, tensor->name);
        if (offset < earliest || offset % gguf->alignment)
            return FAIL(error, "tensor %s has the impossible offset %" PRIu64 GGUF_REMEDY,
                        tensor->name, offset);
        tensor->data = file.bytes + start + offset;
        tensor->ends_file = tensor + 1 == end;
        tensor->room = (tensor->ends_file ? data_bytes : tensor[1].room) - offset;
        earliest = offset;
    }
    return true;
}

bool gguf_parse(struct gguf *gguf, struct gguf_file file, struct arena *arena, struct error *error)
{
    if (file.size < 4 || memcmp(file.bytes, "GGUF", 4) != 0)
        return FAIL(error, "this is not a GGUF file; download the model's .gguf file itself");
    struct cursor cursor = {file.bytes + 4, file.bytes + file.size, false};
    uint32_t version = (uint32_t)read_number(&cursor, 4);
    uint64_t tensors = read_number(&cursor, 8), keys = read_number(&cursor, 8);
    if (cursor.overrun)
        return FAIL(error, "the file ends after %zu bytes" GGUF_REMEDY, file.size);
    if (version != 2 && version != 3)
        return FAIL(error, "GGUF version %u is not supported; use a little-endian version 3 file",
                    version);
    if (keys > GGUF_KEYS_MAX || tensors > GGUF_TENSORS_MAX)
        return FAIL(error,
                    "the header counts %" PRIu64 " keys and %" PRIu64
                    " tensors, and the limits are %u and %u" GGUF_REMEDY,
                    keys, tensors, GGUF_KEYS_MAX, GGUF_TENSORS_MAX);

    gguf->key_count = (uint32_t)keys;
    gguf->keys = TAKE(arena, struct gguf_key, keys);
    if (!read_keys(&cursor, gguf, error))
        return false;
    gguf->tensor_count = (uint32_t)tensors;
    gguf->tensors = TAKE(arena, struct gguf_tensor, tensors);
    for (uint32_t i = 0; i < tensors; i++)
        if (!read_tensor(&cursor, &gguf->tensors[i], i, error))
            return false;
    return place_tensors(gguf, file, (size_t)(cursor.at - file.bytes), error);
}

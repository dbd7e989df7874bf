// Typed access to keys. The parser has made sure that every value lies within the file.
#include "runtime/gguf/header.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Sets of types.
enum {
    SIGNED = 1 << GGUF_I8 | 1 << GGUF_I16 | 1 << GGUF_I32 | 1 << GGUF_I64,
    INTEGERS = SIGNED | 1 << GGUF_U8 | 1 << GGUF_U16 | 1 << GGUF_U32 | 1 << GGUF_U64,
    NUMBERS = INTEGERS | 1 << GGUF_F32 | 1 << GGUF_F64,
    BOOLEANS = 1 << GGUF_BOOL,
    STRINGS = 1 << GGUF_STRING,
};

const struct gguf_value *gguf_find(const struct gguf *gguf, const char *key)
{
    struct gguf_key wanted = {.name = {key, strlen(key)}};
    const struct gguf_key *found =
        bsearch(&wanted, gguf->keys, gguf->key_count, sizeof wanted, gguf_compare_keys);
    return found ? &found->value : NULL;
}

static bool get(const struct gguf *gguf, const char *key, struct gguf_value *value, int types,
                bool is_array, const char *kind, struct error *error)
{
    const struct gguf_value *found = gguf_find(gguf, key);
    if (!found)
        return FAIL(error, "key %s is missing" GGUF_REMEDY, key);
    if (found->is_array != is_array || !(types >> found->type & 1))
        return FAIL(error, "key %s is not %s" GGUF_REMEDY, key, kind);
    *value = *found;
    return true;
}

bool gguf_get_u32(const struct gguf *gguf, const char *key, uint32_t *number, struct error *error)
{
    struct gguf_value value;
    if (!get(gguf, key, &value, INTEGERS, false, "one integer", error))
        return false;
    int64_t wide = gguf_integer_at(&value, 0);
    if (wide < 0 || wide > UINT32_MAX)
        return FAIL(error, "key %s is negative or too large" GGUF_REMEDY, key);
    *number = (uint32_t)wide;
    return true;
}

static bool float_at(struct gguf_value value, uint32_t index, float *number, const char *key,
                     struct error *error)
{
    value.data += (size_t)index * gguf_type_bytes(value.type);
    float narrow;
    double wide;
    if (value.type == GGUF_F32) {
        memcpy(&narrow, value.data, sizeof narrow);
        wide = narrow;
    } else if (value.type == GGUF_F64) {
        memcpy(&wide, value.data, sizeof wide);
    } else {
        wide = (double)gguf_integer_at(&value, 0);
    }
    if (!(fabs(wide) <= FLT_MAX))
        return FAIL(error, "key %s is not a finite number" GGUF_REMEDY, key);
    *number = (float)wide;
    return true;
}

bool gguf_get_float(const struct gguf *gguf, const char *key, float *number, struct error *error)
{
    struct gguf_value value;
    return get(gguf, key, &value, NUMBERS, false, "one number", error) &&
           float_at(value, 0, number, key, error);
}

bool gguf_get_floats(const struct gguf *gguf, const char *key, float *numbers, uint32_t count,
                     struct error *error)
{
    struct gguf_value array;
    if (!get(gguf, key, &array, NUMBERS | BOOLEANS, true, "an array of numbers", error))
        return false;
    if (array.count < count)
        return FAIL(error, "key %s has fewer than %u entries" GGUF_REMEDY, key, count);
    for (uint32_t i = 0; i < count; i++)
        if (!float_at(array, i, &numbers[i], key, error))
            return false;
    return true;
}

bool gguf_get_bool(const struct gguf *gguf, const char *key, bool *truth, struct error *error)
{
    struct gguf_value value;
    if (!get(gguf, key, &value, BOOLEANS, false, "true or false", error))
        return false;
    *truth = value.data[0];
    return true;
}

bool gguf_get_string(const struct gguf *gguf, const char *key, struct gguf_string *string,
                     struct error *error)
{
    struct gguf_value value;
    if (!get(gguf, key, &value, STRINGS, false, "a string", error))
        return false;
    *string = gguf_take_string(&value);
    return true;
}

bool gguf_get_integers(const struct gguf *gguf, const char *key, struct gguf_value *array,
                       struct error *error)
{
    return get(gguf, key, array, INTEGERS | BOOLEANS, true, "an array of integers", error);
}

bool gguf_get_strings(const struct gguf *gguf, const char *key, struct gguf_value *array,
                      struct error *error)
{
    return get(gguf, key, array, STRINGS, true, "an array of strings", error);
}

int64_t gguf_integer_at(const struct gguf_value *array, uint64_t index)
{
    assert(index < array->count && (INTEGERS | BOOLEANS) >> array->type & 1);
    uint32_t size = gguf_type_bytes(array->type);
    const uint8_t *bytes = array->data + index * size;
    int64_t number = (SIGNED >> array->type & 1) && bytes[size - 1] >> 7 ? -1 : 0;
    memcpy(&number, bytes, size);
    return number;
}

struct gguf_string gguf_take_string(struct gguf_value *array)
{
    assert(array->type == GGUF_STRING && array->count > 0);
    uint64_t length;
    memcpy(&length, array->data, sizeof length);
    struct gguf_string string = {(const char *)array->data + sizeof length, length};
    array->data += sizeof length + length;
    array->count--;
    return string;
}

bool gguf_string_is(struct gguf_string string, const char *text)
{
    return string.length == strlen(text) && memcmp(string.bytes, text, string.length) == 0;
}

// JSON in and out, in fixed memory.
#pragma once

#include "runtime/front/refusal.h"
#include "runtime/text/buffer.h"

// Holds one document at a time.
struct json_reader {
    struct buffer text;
    void *pool;
};

uint64_t json_reader_memory(void);
struct json_reader json_reader_take(struct arena *arena);

// The object that `body` holds, good until the next call, or NULL. All of its strings are
// well-formed UTF-8: ill-formed bytes and lone surrogates have become U+FFFD.
yyjson_val *json_read(struct json_reader *reader, struct span body, struct refusal *refusal);

// NULL for a field that is absent or null, and for any field of what is not an object.
yyjson_val *json_field(yyjson_val *object, const char *name);

// Empty for anything but a string.
struct span json_text(yyjson_val *value);

// Each leaves its result alone if json_field() finds nothing, and refuses the wrong kind of value.
bool json_get_bool(yyjson_val *object, const char *name, bool *truth, struct refusal *refusal);
bool json_get_text(yyjson_val *object, const char *name, struct span *text,
                   struct refusal *refusal);
bool json_get_float(yyjson_val *object, const char *name, double low, double high, float *number,
                    struct refusal *refusal);
bool json_get_integer(yyjson_val *object, const char *name, int64_t low, int64_t *number,
                      struct refusal *refusal);

// Appends a quoted string, with U+FFFD for what is ill-formed.
void json_put_text(struct buffer *out, struct span text);

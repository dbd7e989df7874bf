#include "runtime/front/json.h"

#include "runtime/base/limits.h"
#include "runtime/text/utf8.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

// yyjson starts with room for a value of 16 bytes for every 6 of the text.
enum { TEXT_BYTES = BODY_BYTES_MAX + YYJSON_PADDING_SIZE, POOL_BYTES = 3 * BODY_BYTES_MAX };

enum { ESCAPE_SIZE = sizeof "\\u0000" - 1 };

uint64_t json_reader_memory(void)
{
    return TEXT_BYTES + POOL_BYTES;
}

struct json_reader json_reader_take(struct arena *arena)
{
    return (struct json_reader){.text = buffer_take(arena, TEXT_BYTES),
                                .pool = TAKE(arena, char, POOL_BYTES)};
}

enum half { HALF_NONE, HALF_HIGH, HALF_LOW };

// Which half of a surrogate pair is escaped here. The text's padding ends any comparison.
static enum half half_at(const char *at)
{
    if (at[0] != '\\' || at[1] != 'u' || (at[2] | 0x20) != 'd' || !isxdigit((uint8_t)at[3]) ||
        !isxdigit((uint8_t)at[4]) || !isxdigit((uint8_t)at[5]) || at[3] < '8')
        return HALF_NONE;
    return (at[3] | 0x20) < 'c' ? HALF_HIGH : HALF_LOW;
}

// JavaScript and Python write these for a string that was cut inside a character.
static void mend_lone_surrogates(char *at, const char *end)
{
    static const char replacement[ESCAPE_SIZE] = {'\\', 'u', 'f', 'f', 'f', 'd'};
    for (; at < end && (at = memchr(at, '\\', (size_t)(end - at))); at += 2) {
        enum half half = half_at(at);
        if (half == HALF_HIGH && half_at(at + ESCAPE_SIZE) == HALF_LOW)
            at += ESCAPE_SIZE;
        else if (half != HALF_NONE)
            memcpy(at, replacement, sizeof replacement);
    }
}

static bool parse(struct json_reader *reader, struct span body, yyjson_val **root,
                  struct refusal *refusal)
{
    struct buffer *text = &reader->text;
    buffer_clear(text);
    utf8_mend(text, span_from(body, span_starts(body, "\xef\xbb\xbf") ? 3 : 0), false);
    if (!buffer_reserve(text, YYJSON_PADDING_SIZE))
        return REFUSE_SIZE(refusal, "the body, with its ill-formed text mended,", BODY_BYTES_MAX);
    memset(text->bytes + text->size, 0, YYJSON_PADDING_SIZE);
    mend_lone_surrogates(text->bytes, text->bytes + text->size);

    yyjson_alc pool;
    yyjson_alc_pool_init(&pool, reader->pool, POOL_BYTES);
    yyjson_read_err fault;
    *root = yyjson_doc_get_root(
        yyjson_read_opts(text->bytes, text->size, YYJSON_READ_INSITU, &pool, &fault));
    if (!*root && fault.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION)
        return REFUSE_SIZE(refusal, "the body, with 16 bytes for each JSON value,", POOL_BYTES);
    if (!*root)
        return REFUSE(refusal, 400, "invalid_json", NULL, "the body is not JSON: %s at byte %zu",
                      fault.msg, fault.pos);
    return yyjson_is_obj(*root) ||
           REFUSE(refusal, 400, "invalid_json", NULL, "the body must be a JSON object");
}

yyjson_val *json_read(struct json_reader *reader, struct span body, struct refusal *refusal)
{
    yyjson_val *root = NULL;
    return parse(reader, body, &root, refusal) ? root : NULL;
}

yyjson_val *json_field(yyjson_val *object, const char *name)
{
    yyjson_val *value = yyjson_obj_get(object, name);
    return yyjson_is_null(value) ? NULL : value;
}

struct span json_text(yyjson_val *value)
{
    return yyjson_is_str(value) ? (struct span){yyjson_get_str(value), yyjson_get_len(value)}
                                : span_of("");
}

bool json_get_bool(yyjson_val *object, const char *name, bool *truth, struct refusal *refusal)
{
    yyjson_val *value = json_field(object, name);
    if (value && !yyjson_is_bool(value))
        return REFUSE_FIELD(refusal, name, "'%s' must be true or false", name);
    if (value)
        *truth = yyjson_get_bool(value);
    return true;
}

bool json_get_text(yyjson_val *object, const char *name, struct span *text, struct refusal *refusal)
{
    yyjson_val *value = json_field(object, name);
    if (value && !yyjson_is_str(value))
        return REFUSE_FIELD(refusal, name, "'%s' must be a string", name);
    if (value)
        *text = json_text(value);
    return true;
}

bool json_get_float(yyjson_val *object, const char *name, double low, double high, float *number,
                    struct refusal *refusal)
{
    yyjson_val *value = json_field(object, name);
    if (!value)
        return true;
    double given = yyjson_get_num(value);
    if (!yyjson_is_num(value) || given < low || given > high)
        return REFUSE_FIELD(refusal, name, "'%s' must be a number from %g to %g", name, low, high);
    *number = (float)given;
    return true;
}

bool json_get_integer(yyjson_val *object, const char *name, int64_t low, int64_t *number,
                      struct refusal *refusal)
{
    yyjson_val *value = json_field(object, name);
    if (!value)
        return true;
    // Some clients hold all numbers as floats, and write 20 as 20.0.
    double given = yyjson_get_num(value);
    if (!yyjson_is_num(value) || given != floor(given) || given < (double)low ||
        (yyjson_is_real(value) && given >= 0x1p63))
        return REFUSE_FIELD(refusal, name, "'%s' must be a whole number of at least %lld", name,
                            (long long)low);
    if (yyjson_is_uint(value))
        *number = (int64_t)LESSER(yyjson_get_uint(value), (uint64_t)INT64_MAX);
    else
        *number = yyjson_is_real(value) ? (int64_t)given : yyjson_get_sint(value);
    return true;
}

void json_put_text(struct buffer *out, struct span text)
{
    buffer_put(out, "\"");
    size_t copied = 0;
    for (size_t at = 0; at < text.size; at++) {
        uint8_t byte = (uint8_t)text.bytes[at];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        utf8_mend(out, span_slice(text, copied, at), false);
        if (byte < ' ' && byte != '\n')
            buffer_print(out, "\\u%04x", byte);
        else
            buffer_put(out, byte == '\n' ? "\\n" : byte == '"' ? "\\\"" : "\\\\");
        copied = at + 1;
    }
    utf8_mend(out, span_from(text, copied), false);
    buffer_put(out, "\"");
}

// Bytes that lie elsewhere. They may hold NUL, and need not end with one.
#pragma once

#include "runtime/base/common.h"

#include <string.h>

struct span {
    const char *bytes;
    size_t size;
};

static inline struct span span_of(const char *string)
{
    return (struct span){string, strlen(string)};
}

static inline struct span span_slice(struct span span, size_t from, size_t to)
{
    return (struct span){from < to ? span.bytes + from : "", to - from};
}

static inline struct span span_from(struct span span, size_t from)
{
    return span_slice(span, from, span.size);
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.bytes, b.bytes, a.size) == 0);
}

static inline bool span_is(struct span span, const char *string)
{
    return span_equal(span, span_of(string));
}

static inline bool span_starts(struct span span, const char *string)
{
    return span_is(span_slice(span, 0, LESSER(span.size, strlen(string))), string);
}

static inline bool span_ends(struct span span, const char *string)
{
    return span_is(span_from(span, span.size - LESSER(span.size, strlen(string))), string);
}

// The offset of the first `string`, or the span's size if there is none.
static inline size_t span_find(struct span span, const char *string)
{
    const char *found = span.size ? memmem(span.bytes, span.size, string, strlen(string)) : NULL;
    return found ? (size_t)(found - span.bytes) : span.size;
}

static inline bool span_holds(struct span span, const char *string)
{
    return span_find(span, string) < span.size;
}

// Bytes that grow inside memory taken at start-up.
#pragma once

#include "runtime/base/arena.h"
#include "runtime/text/span.h"

#include <yyjson.h>

// A fixed block that many buffers share. yyjson's pool allocator does the book-keeping.
struct heap {
    yyjson_alc blocks;
    size_t size, used;
};

struct heap heap_take(struct arena *arena, size_t size);

// Starts in the `home` that it was given, if any, and moves to the heap, if any, to grow beyond.
// Once an addition has not fitted, `full` stays set and later ones do nothing, so that a writer
// checks once, at its end.
struct buffer {
    char *bytes;
    size_t size, capacity;
    bool full;
    char *home;
    size_t home_size;
    struct heap *heap;
};

struct buffer buffer_make(struct heap *heap, void *home, size_t home_size);

// One that never grows.
struct buffer buffer_take(struct arena *arena, size_t capacity);

// Empties it, and gives back what it took from the heap.
void buffer_clear(struct buffer *buffer);

// Makes room for `more` bytes past the end.
bool buffer_reserve(struct buffer *buffer, size_t more);

void buffer_add(struct buffer *buffer, struct span bytes);
void buffer_put(struct buffer *buffer, const char *string);
void buffer_print(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

// Removes the first `count` bytes.
void buffer_drop(struct buffer *buffer, size_t count);

static inline struct span buffer_span(const struct buffer *buffer)
{
    return (struct span){buffer->size ? buffer->bytes : "", buffer->size};
}

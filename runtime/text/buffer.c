#include "runtime/text/buffer.h"

#include <stdarg.h>
#include <stdio.h>

enum { CAPACITY_MIN = 256 };

struct heap heap_take(struct arena *arena, size_t size)
{
    struct heap heap = {.size = size};
    yyjson_alc_pool_init(&heap.blocks, arena_take(arena, size, 1), size);
    return heap;
}

struct buffer buffer_make(struct heap *heap, void *home, size_t home_size)
{
    return (struct buffer){
        .bytes = home, .capacity = home_size, .home = home, .home_size = home_size, .heap = heap};
}

struct buffer buffer_take(struct arena *arena, size_t capacity)
{
    return buffer_make(NULL, TAKE(arena, char, capacity), capacity);
}

static void give_back(struct buffer *buffer)
{
    if (buffer->bytes == buffer->home)
        return;
    buffer->heap->blocks.free(buffer->heap->blocks.ctx, buffer->bytes);
    buffer->heap->used -= buffer->capacity;
}

void buffer_clear(struct buffer *buffer)
{
    give_back(buffer);
    *buffer = buffer_make(buffer->heap, buffer->home, buffer->home_size);
}

static bool grow(struct buffer *buffer, size_t capacity)
{
    struct heap *heap = buffer->heap;
    if (!heap)
        return false;
    bool at_home = buffer->bytes == buffer->home;
    char *bytes =
        at_home ? heap->blocks.malloc(heap->blocks.ctx, capacity)
                : heap->blocks.realloc(heap->blocks.ctx, buffer->bytes, buffer->capacity, capacity);
    if (!bytes)
        return false;
    if (at_home && buffer->size)
        memcpy(bytes, buffer->home, buffer->size);
    heap->used += capacity - (at_home ? 0 : buffer->capacity);
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return true;
}

bool buffer_reserve(struct buffer *buffer, size_t more)
{
    if (!buffer->full && more > buffer->capacity - buffer->size) {
        size_t roomy = GREATER(buffer->capacity + buffer->capacity / 2, CAPACITY_MIN);
        buffer->full = !grow(buffer, GREATER(buffer->size + more, roomy));
    }
    return !buffer->full;
}

void buffer_add(struct buffer *buffer, struct span bytes)
{
    if (!bytes.size || !buffer_reserve(buffer, bytes.size))
        return;
    memcpy(buffer->bytes + buffer->size, bytes.bytes, bytes.size);
    buffer->size += bytes.size;
}

void buffer_put(struct buffer *buffer, const char *string)
{
    buffer_add(buffer, span_of(string));
}

void buffer_print(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (!buffer_reserve(buffer, size + 1))
        return;
    va_start(arguments, format);
    vsnprintf(buffer->bytes + buffer->size, size + 1, format, arguments);
    va_end(arguments);
    buffer->size += size;
}

void buffer_drop(struct buffer *buffer, size_t count)
{
    if (!count)
        return;
    buffer->size -= count;
    memmove(buffer->bytes, buffer->bytes + count, buffer->size);
}

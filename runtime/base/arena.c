#include "runtime/base/arena.h"

#include "runtime/base/log.h"

#include <assert.h>
#include <stdlib.h>

enum { CACHE_LINE = 64 };

// One heap block for each piece, so that the sanitizers see its bounds.
struct arena_piece {
    struct arena_piece *older;
};

static bool sealed;

void *arena_take(struct arena *arena, size_t count, size_t size)
{
    assert(!sealed);
    size_t bytes;
    struct arena_piece *piece = NULL;
    if (!__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX - CACHE_LINE)
        piece = calloc(1, bytes + CACHE_LINE);
    if (!piece) {
        log_line("out of memory for %zu items of %zu bytes; lower --context or --slots", count,
                 size);
        _Exit(EXIT_FAILURE);
    }
    piece->older = arena->newest;
    arena->newest = piece;
    arena->bytes += bytes;
    return (char *)piece + (CACHE_LINE - (uintptr_t)piece % CACHE_LINE);
}

void arena_free(struct arena *arena)
{
    // The arena may itself lie in one of its pieces.
    struct arena_piece *piece = arena->newest;
    *arena = (struct arena){0};
    while (piece) {
        struct arena_piece *older = piece->older;
        free(piece);
        piece = older;
    }
}

void arenas_seal(void)
{
    sealed = true;
}

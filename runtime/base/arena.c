#include "runtime/base/arena.h"

#include "runtime/base/log.h"
#include "runtime/base/pulse.h"

#include <assert.h>
#include <stdlib.h>

enum { CACHE_LINE = 64, PAGE_BYTES = 4096 };

// One heap block for each piece, so that the sanitizers see its bounds.
struct arena_piece {
    struct arena_piece *older;
    struct arena_piece *next, **from; // among all pieces of the process
    size_t bytes;
};

static struct arena_piece *pieces;
static bool sealed;

enum { MARGIN = sizeof(struct arena_piece) + CACHE_LINE };

void *arena_take(struct arena *arena, size_t count, size_t size)
{
    assert(!sealed);
    size_t bytes;
    struct arena_piece *piece = NULL;
    if (!__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX - MARGIN)
        piece = calloc(1, bytes + MARGIN);
    if (!piece) {
        log_line("out of memory for %zu items of %zu bytes; lower --context or --slots", count,
                 size);
        _Exit(EXIT_FAILURE);
    }
    *piece = (struct arena_piece){arena->newest, pieces, &pieces, bytes + MARGIN};
    if (pieces)
        pieces->from = &piece->next;
    pieces = piece;
    arena->newest = piece;
    arena->bytes += bytes;
    return (char *)(piece + 1) + (CACHE_LINE - (uintptr_t)(piece + 1) % CACHE_LINE);
}

void arena_free(struct arena *arena)
{
    // The arena may itself lie in one of its pieces.
    struct arena_piece *piece = arena->newest;
    *arena = (struct arena){0};
    while (piece) {
        struct arena_piece *older = piece->older;
        *piece->from = piece->next;
        if (piece->next)
            piece->next->from = piece->from;
        free(piece);
        piece = older;
    }
}

void arenas_seal(void)
{
    sealed = true;
    for (struct arena_piece *piece = pieces; piece; piece = piece->next) {
        // A write that changes nothing, whatever other threads do; a read would take no page.
        for (size_t at = 0; at < piece->bytes; at += PAGE_BYTES) {
            __atomic_fetch_add((volatile char *)piece + at, 0, __ATOMIC_RELAXED);
            pulse_beat();
        }
    }
}

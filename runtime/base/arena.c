#include "runtime/base/arena.h"

#include "runtime/base/log.h"
#include "runtime/base/pulse.h"

#include <assert.h>
#include <stdlib.h>

enum { CACHE_LINE = 64, PAGE_BYTES = 4096 };

// One heap block for each piece, so that the sanitizers see its bounds.
struct arena_piece {
    struct arena_piece *older;
    struct arena_piece *next, **from; // in `pieces`, where `from` is set
    size_t bytes;
};

// Not kept in other processes, where it would hide a leak from the sanitizer.
static struct arena_piece *pieces;
static bool begun, sealed;

enum { MARGIN = sizeof(struct arena_piece) + CACHE_LINE };

static void enlist(struct arena_piece *piece)
{
    piece->next = pieces;
    piece->from = &pieces;
    if (pieces)
        pieces->from = &piece->next;
    pieces = piece;
}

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
    *piece = (struct arena_piece){.older = arena->newest, .bytes = bytes + MARGIN};
    if (begun)
        enlist(piece);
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
        if (piece->from)
            *piece->from = piece->next;
        if (piece->next)
            piece->next->from = piece->from;
        free(piece);
        piece = older;
    }
}

void arenas_begin(void)
{
    begun = true;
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

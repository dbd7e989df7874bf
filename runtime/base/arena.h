// All of the program's own memory: taken during start-up, given back together.
#pragma once

#include "runtime/base/common.h"

// Zero is an empty arena.
struct arena {
    struct arena_piece *newest;
    uint64_t bytes;
};

// Zeroed and aligned to a cache line. Callers check sizes against the memory plan first, so a
// machine that has no more to give ends the process.
void *arena_take(struct arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
#define TAKE(arena, type, count) ((type *)arena_take(arena, count, sizeof(type)))

void arena_free(struct arena *arena);

// A process that will serve calls the first at its birth and the second when it has loaded. The
// kernel then backs all that it took in between with RAM, so that a machine which is short of it
// fails now and not under load. From then on, taking is a programming error and aborts.
void arenas_begin(void);
void arenas_seal(void);

// The XXH128 of a model's file, as `xxhsum -H2` prints it, taken by a thread of its own. The parts
// of a split model count as one file: the one that was named, then the others in order.
#pragma once

#include "runtime/gguf/gguf.h"

#include <pthread.h>
#include <stdatomic.h>

enum { DIGEST_DIGITS = 32 };

struct digest {
    const struct gguf *gguf;
    pthread_t thread;
    atomic_bool abandoned;
    char text[DIGEST_DIGITS + 1];
};

bool digest_begin(struct digest *digest, const struct gguf *gguf, struct error *error);

// Waits for `text`, unless it is no longer wanted.
void digest_end(struct digest *digest, bool wanted);

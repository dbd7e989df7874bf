#include "runtime/gguf/digest.h"

#include "runtime/base/pulse.h"
#include "runtime/gguf/header.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

static const size_t WINDOW_BYTES = 16 * MIB;

static void *take_digest(void *context)
{
    struct digest *digest = context;
    const struct gguf *gguf = digest->gguf;
    XXH3_state_t state = {0};
    XXH3_128bits_reset(&state);
    for (const struct gguf_file *file = gguf->files; file < gguf->files + gguf->file_count;
         file++) {
        for (size_t at = 0; at < file->size && !digest->abandoned; at += WINDOW_BYTES) {
            size_t bytes = LESSER(file->size - at, WINDOW_BYTES);
            XXH3_128bits_update(&state, file->bytes + at, bytes);
            madvise((void *)(file->bytes + at), bytes, MADV_DONTNEED);
            pulse_beat();
        }
    }
    XXH128_hash_t hash = XXH3_128bits_digest(&state);
    snprintf(digest->text, sizeof digest->text, "%016" PRIx64 "%016" PRIx64, hash.high64,
             hash.low64);
    return NULL;
}

bool digest_begin(struct digest *digest, const struct gguf *gguf, struct error *error)
{
    *digest = (struct digest){gguf};
    int failure = pthread_create(&digest->thread, NULL, take_digest, digest);
    return !failure || FAIL(error, "cannot start a thread: %s", strerror(failure));
}

void digest_end(struct digest *digest, bool wanted)
{
    digest->abandoned = !wanted;
    pthread_join(digest->thread, NULL);
}

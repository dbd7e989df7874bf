// Small jobs on the owner's files.
#pragma once

#include "runtime/base/arena.h"
#include "runtime/base/error.h"

#include <sys/stat.h>

// Reads a file or a pipe as UTF-8 with LF line ends and a terminator, however an editor saved it:
// with a byte-order mark, with CRLF, or as UTF-16. Returns NULL on failure.
char *files_read_text(struct arena *arena, const char *path, size_t bytes_max, struct error *error);

// Reads a file's bytes as they are. Returns NULL on failure.
void *files_read(struct arena *arena, const char *path, size_t bytes_max, size_t *length,
                 struct error *error);

// After a crash or a power cut the file is the old one or the new one, whole.
bool files_replace(const char *path, const void *bytes, size_t length, struct error *error);

// Makes the missing folders of `path` that a '/' follows, for this user alone.
bool files_make_folders(const char *path, struct error *error);

static inline bool files_are_one(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

// Opens the one or more files of a model.
#include "runtime/gguf/header.h"

#include "runtime/base/limits.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static bool map_descriptor(struct gguf_file *file, uint64_t *stamp, int descriptor,
                           struct error *error)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return FAIL(error, "this is not a regular file; give the path of a .gguf file");
    if (status.st_size == 0)
        return FAIL(error, "the file is empty" GGUF_REMEDY);
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED)
        return FAIL(error, "cannot map the file: %s; copy it to a local disk, or lift ulimit -v",
                    strerror(errno));
    *file = (struct gguf_file){bytes, (size_t)status.st_size};
    const uint64_t marks[] = {status.st_ino, status.st_size, status.st_ctim.tv_sec,
                              status.st_ctim.tv_nsec};
    *stamp = XXH3_64bits_withSeed(marks, sizeof marks, *stamp);
    return true;
}

// Adds the file to `gguf`, and parses it into `part`.
static bool open_part(struct gguf *gguf, struct gguf *part, const char *path, struct error *error)
{
    // Without O_NONBLOCK, a pipe would make us wait for its writer.
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return FAIL(error, "%.300s: %s; check the path and its permissions", path, strerror(errno));
    struct gguf_file *file = &gguf->files[gguf->file_count];
    bool mapped = map_descriptor(file, &gguf->stamp, descriptor, error);
    close(descriptor);
    gguf->file_count += mapped;
    if (!mapped || !gguf_parse(part, *file, &gguf->arena, error))
        return FAIL_IN(error, "%.200s", path);
    return true;
}

// A file that stands alone is part 0 of 1.
struct split {
    uint32_t number, count;
};

static bool read_split(const struct gguf *part, struct split *split, const char *path,
                       struct error *error)
{
    *split = (struct split){0, 1};
    if (gguf_find(part, "split.count") &&
        !(gguf_get_u32(part, "split.count", &split->count, error) &&
          gguf_get_u32(part, "split.no", &split->number, error)))
        return FAIL_IN(error, "%.200s", path);
    split->count = GREATER(split->count, 1); // a merged file keeps the key, as 0
    if (split->count > GGUF_FILES_MAX)
        return FAIL(error, "%.200s: key split.count is %u, and the limit is %u; merge the parts",
                    path, split->count, GGUF_FILES_MAX);
    return true;
}

// Turns the path of one part into another's.
static bool name_part(char *result, const char *path, struct split given, uint32_t number,
                      struct error *error)
{
    char ending[48];
    const char *const pattern = "%.*s-%05u-of-%05u.gguf";
    int stem = (int)strlen(path) -
               snprintf(ending, sizeof ending, pattern, 0, "", given.number + 1, given.count);
    if (stem < 0 || strcmp(path + stem, ending) != 0)
        return FAIL(error, "%.200s is part of a split model; rename it to end in %s", path, ending);
    snprintf(result, PATH_MAX, pattern, stem, path, number + 1, given.count);
    return true;
}

// On entry `gguf` holds the part that `path` names.
static bool join_parts(struct gguf *gguf, const char *path, struct split given, struct error *error)
{
    struct gguf *parts = TAKE(&gguf->arena, struct gguf, given.count);
    uint32_t total = 0;
    for (uint32_t i = 0; i < given.count; i++) {
        char part_path[PATH_MAX];
        struct split split;
        if (!name_part(part_path, path, given, i, error))
            return false;
        if (i == given.number)
            parts[i] = *gguf;
        else if (!open_part(gguf, &parts[i], part_path, error))
            return FAIL_IN(error, "part %u of %u", i + 1, given.count);
        if (!read_split(&parts[i], &split, part_path, error))
            return false;
        total += parts[i].tensor_count;
        if (split.number != i || split.count != given.count || total > GGUF_TENSORS_MAX)
            return FAIL(error, "%.200s: keys split.no and split.count do not fit the other parts%s",
                        part_path, GGUF_REMEDY);
    }
    gguf->keys = parts[0].keys;
    gguf->key_count = parts[0].key_count;
    gguf->tensors = TAKE(&gguf->arena, struct gguf_tensor, total);
    gguf->tensor_count = 0;
    for (const struct gguf *part = parts; part < parts + given.count; part++) {
        memcpy(gguf->tensors + gguf->tensor_count, part->tensors,
               part->tensor_count * sizeof *part->tensors);
        gguf->tensor_count += part->tensor_count;
        gguf->alignment = GREATER(gguf->alignment, part->alignment);
    }
    return true;
}

// A tensor starts with its name, so this serves for a bare name too.
static int compare_names(const void *left, const void *right)
{
    return strcmp(left, right);
}

static bool open_all(struct gguf *gguf, const char *path, struct error *error)
{
    struct split split;
    if (!open_part(gguf, gguf, path, error) || !read_split(gguf, &split, path, error))
        return false;
    if (split.count > 1 && split.number >= split.count)
        return FAIL(error, "%.200s: key split.no is not below split.count" GGUF_REMEDY, path);
    if (split.count > 1 && !join_parts(gguf, path, split, error))
        return false;
    qsort(gguf->tensors, gguf->tensor_count, sizeof *gguf->tensors, compare_names);
    for (uint32_t i = 1; i < gguf->tensor_count; i++)
        if (compare_names(&gguf->tensors[i - 1], &gguf->tensors[i]) == 0)
            return FAIL(error, "%.200s: tensor %s occurs twice" GGUF_REMEDY, path,
                        gguf->tensors[i].name);
    return true;
}

bool gguf_open(struct gguf *gguf, const char *path, struct error *error)
{
    *gguf = (struct gguf){0};
    gguf->files = TAKE(&gguf->arena, struct gguf_file, GGUF_FILES_MAX);
    if (open_all(gguf, path, error))
        return true;
    gguf_close(gguf);
    return false;
}

void gguf_close(struct gguf *gguf)
{
    for (uint32_t i = 0; i < gguf->file_count; i++)
        munmap((void *)gguf->files[i].bytes, gguf->files[i].size);
    arena_free(&gguf->arena);
    *gguf = (struct gguf){0};
}

const struct gguf_tensor *gguf_find_tensor(const struct gguf *gguf, const char *name)
{
    return bsearch(name, gguf->tensors, gguf->tensor_count, sizeof *gguf->tensors, compare_names);
}

#include "runtime/engine/host_memory.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The two versions of control groups keep the same facts under other names.
static const struct hierarchy {
    const char *tag; // in /proc/self/cgroup, before the group's path
    const char *mount, *limit, *usage, *cache[2];
} hierarchies[] = {
    {"::", "", "memory.max", "memory.current", {"active_file ", "inactive_file "}},
    {":memory:",
     "/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

static FILE *open_in(const char *folder, const char *name)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, "re");
}

// The number after `key` at the start of a line.
static uint64_t number_in(const char *folder, const char *name, const char *key, uint64_t otherwise)
{
    FILE *file = open_in(folder, name);
    if (!file)
        return otherwise;
    uint64_t number = otherwise;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        const char *digits = line + strlen(key) + strspn(line + strlen(key), " ");
        if (isdigit((unsigned char)*digits))
            number = strtoull(digits, NULL, 10);
    }
    fclose(file);
    return number;
}

// Cached files count as free, since the kernel drops them before it kills.
static uint64_t room_in_group(const struct hierarchy *hierarchy, const char *folder)
{
    uint64_t limit = number_in(folder, hierarchy->limit, "", UINT64_MAX);
    if (limit == UINT64_MAX)
        return limit;
    uint64_t used = number_in(folder, hierarchy->usage, "", 0);
    for (size_t i = 0; i < COUNT_OF(hierarchy->cache); i++) {
        uint64_t cached = number_in(folder, "memory.stat", hierarchy->cache[i], 0);
        used -= LESSER(used, cached);
    }
    return limit - LESSER(limit, used);
}

static uint64_t room_in_ancestors(const struct hierarchy *hierarchy, const char *root, char *group)
{
    uint64_t least = UINT64_MAX;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, hierarchy->mount, group);
        uint64_t room = room_in_group(hierarchy, folder);
        least = LESSER(least, room);
    }
    return least;
}

uint64_t host_memory_available(const char *root)
{
    uint64_t kibibytes = number_in(root, "proc/meminfo", "MemAvailable:", UINT64_MAX);
    uint64_t least = kibibytes == UINT64_MAX ? UINT64_MAX : kibibytes * KIB;
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups)
        return least;
    char line[PATH_MAX / 2];
    while (fgets(line, sizeof line, groups)) {
        for (size_t i = 0; i < COUNT_OF(hierarchies); i++) {
            const struct hierarchy *hierarchy = &hierarchies[i];
            char *tag = strstr(line, hierarchy->tag);
            if (!tag)
                continue;
            uint64_t room = room_in_ancestors(hierarchy, root, tag + strlen(hierarchy->tag));
            least = LESSER(least, room);
        }
    }
    fclose(groups);
    return least;
}

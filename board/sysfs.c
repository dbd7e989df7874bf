#include "board/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int open_in(const char *folder, const char *name, int flags)
{
    char path[512];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return open(path, flags | O_CLOEXEC);
}

bool sysfs_read(const char *folder, const char *name, char *text, size_t size, struct error *error)
{
    int file = open_in(folder, name, O_RDONLY);
    ssize_t length = file < 0 ? -1 : read(file, text, size - 1);
    int cause = errno;
    if (file >= 0)
        close(file);
    if (length < 0)
        return FAIL(error, "cannot read %s/%s: %s", folder, name, strerror(cause));
    text[length] = '\0';
    return true;
}

bool sysfs_read_number(const char *folder, const char *name, int64_t *number, struct error *error)
{
    char text[32], *end;
    if (!sysfs_read(folder, name, text, sizeof text, error))
        return false;
    *number = strtoll(text, &end, 0);
    if (end == text || (*end && *end != '\n'))
        return FAIL(error, "%s/%s holds no number", folder, name);
    return true;
}

bool sysfs_write(const char *folder, const char *name, const char *text, struct error *error)
{
    int file = open_in(folder, name, O_WRONLY);
    ssize_t length = file < 0 ? -1 : write(file, text, strlen(text));
    int cause = errno;
    if (file >= 0)
        close(file);
    if (length < 0)
        return FAIL(error, "cannot write to %s/%s: %s", folder, name, strerror(cause));
    return true;
}

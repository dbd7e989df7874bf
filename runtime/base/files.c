#include "runtime/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Returns NULL if the bytes are not UTF-16.
static char *from_utf16(struct arena *arena, char *bytes, size_t *length)
{
    size_t room = *length * 2;
    char *text = TAKE(arena, char, room + 1), *end = text;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return NULL;
    bool converted = iconv(converter, &bytes, length, &end, &room) != (size_t)-1;
    iconv_close(converter);
    *length = (size_t)(end - text);
    return converted ? text : NULL;
}

static void unify_line_ends(char *text)
{
    char *end = text;
    for (; *text; text++) {
        if (text[0] != '\r')
            *end++ = text[0];
        else if (text[1] != '\n')
            *end++ = '\n';
    }
    *end = '\0';
}

void *files_read(struct arena *arena, const char *path, size_t bytes_max, size_t *length,
                 struct error *error)
{
    // Standard input cannot be opened anew if it is a socket, or another user's pipe.
    FILE *file = strcmp(path, "/dev/stdin") != 0 ? fopen(path, "rbe") : stdin;
    if (!file) {
        error_set(error, "cannot open %s: %s", path, strerror(errno));
        return NULL;
    }
    char *bytes = TAKE(arena, char, bytes_max + 2); // pages that stay unread cost nothing
    *length = fread(bytes, 1, bytes_max + 1, file);
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        error_set(error, "cannot read %s: %s", path, strerror(cause));
    else if (*length > bytes_max)
        error_set(error, "%s is longer than the limit of %zu bytes", path, bytes_max);
    return cause || *length > bytes_max ? NULL : bytes;
}

bool files_replace(const char *path, const void *bytes, size_t length, struct error *error)
{
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0)
        return FAIL(error, "cannot write %s: %s", path, strerror(errno));
    errno = ENOSPC; // a short write sets none
    bool done = write(descriptor, bytes, length) == (ssize_t)length && fsync(descriptor) == 0 &&
                rename(draft, path) == 0;
    if (!done) {
        error_set(error, "cannot write %s: %s", path, strerror(errno));
        unlink(draft);
    }
    close(descriptor);
    return done;
}

char *files_read_text(struct arena *arena, const char *path, size_t bytes_max, struct error *error)
{
    size_t length;
    char *text = files_read(arena, path, bytes_max, &length, error);
    if (!text)
        return NULL;
    if (!strncmp(text, "\xff\xfe", 2) || !strncmp(text, "\xfe\xff", 2))
        text = from_utf16(arena, text, &length);
    if (!text || strlen(text) != length) {
        error_set(error, "%s is not text; save it as UTF-8", path);
        return NULL;
    }
    unify_line_ends(text);
    return strncmp(text, "\xef\xbb\xbf", 3) ? text : text + 3;
}

bool files_make_folders(const char *path, struct error *error)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", (int)(slash + 1 - path), path);
        if (mkdir(folder, S_IRWXU) != 0 && errno != EEXIST)
            return FAIL(error, "cannot make the folder %s: %s", folder, strerror(errno));
    }
    return true;
}

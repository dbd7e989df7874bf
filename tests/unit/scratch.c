#include "tests/unit/scratch.h"

#include "runtime/base/files.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

static char root[64];

int scratch_make(void **state)
{
    (void)state;
    snprintf(root, sizeof root, "/tmp/trivet-test-XXXXXX");
    return mkdtemp(root) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int scratch_remove(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_root(void)
{
    return root;
}

const char *scratch_path(const char *name)
{
    static char path[256];
    struct error error;
    snprintf(path, sizeof path, "%s/%s", root, name);
    assert_true(files_make_folders(path, &error));
    return path;
}

const char *scratch_put(const char *name, const char *text)
{
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    if (file) {
        fputs(text, file);
        fclose(file);
    }
    return path;
}

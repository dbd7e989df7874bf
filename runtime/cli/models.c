#include "runtime/cli/models.h"

#include "runtime/base/files.h"
#include "runtime/front/served.h"
#include "runtime/model/model.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool find_folder(const struct settings *owners, char folder[static PATH_MAX],
                        struct error *error)
{
    if (!*owners->model_dir && !*owners->model)
        return FAIL(error,
                    "the service has no --model-dir; 'model switch' also takes a whole path");
    char model[SETTING_TEXT_MAX];
    memcpy(model, owners->model, sizeof model);
    const char *given = *owners->model_dir ? owners->model_dir : dirname(model);
    return realpath(given, folder) || FAIL(error, "cannot open %s: %s", given, strerror(errno));
}

// A split model is listed by its first part. macOS leaves a hidden twin beside what it copies.
static int is_model(const struct dirent *entry)
{
    const char *name = entry->d_name;
    return fnmatch("*.gguf", name, FNM_CASEFOLD | FNM_PERIOD) == 0 && (fnmatch("*-[0-9]????"
                                                                               "-of-[0-9]????.gguf",
                                                                               name, 0) != 0 ||
                                                                       strstr(name, "-00001-of-"));
}

static void print_model(const char *folder, const char *name, const char *served)
{
    char path[PATH_MAX + NAME_MAX + 1];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    struct stat file, served_file;
    bool is_served = stat(path, &file) == 0 && stat(served, &served_file) == 0 &&
                     files_are_one(&file, &served_file);
    printf("%c %-48s ", is_served ? '*' : ' ', name);
    struct model model;
    struct error error;
    if (!model_open(&model, path, &error)) {
        printf("cannot be served:\n    %s\n", error.text);
        return;
    }
    printf("%9.1f MiB  %s\n", (double)file.st_size / MIB, model.architecture);
    model_close(&model);
}

bool models_list(const struct settings *owners, const char *served, struct error *error)
{
    char folder[PATH_MAX];
    if (!find_folder(owners, folder, error))
        return false;
    struct dirent **entries;
    int count = scandir(folder, &entries, is_model, alphasort);
    if (count < 0)
        return FAIL(error, "cannot read %s: %s", folder, strerror(errno));
    printf(count ? "In %s:\n" : "There is no GGUF file in %s\n", folder);
    for (int i = 0; i < count; i++) {
        print_model(folder, entries[i]->d_name, served);
        free(entries[i]);
    }
    free(entries);
    return true;
}

bool models_choose(const struct settings *owners, char name[static SETTING_TEXT_MAX],
                   struct error *error)
{
    char folder[PATH_MAX] = "", path[PATH_MAX + SETTING_TEXT_MAX + sizeof ".gguf"];
    if (*name != '/' && !find_folder(owners, folder, error))
        return false;
    int length = snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", name);
    if (access(path, F_OK) != 0 && !span_ends(span_of(path), ".gguf"))
        length += snprintf(path + length, sizeof ".gguf", ".gguf");
    if (length >= SETTING_TEXT_MAX)
        return FAIL(error, "the model's path is longer than %d bytes", SETTING_TEXT_MAX - 1);
    memcpy(name, path, (size_t)length + 1);

    struct arena arena = {0};
    bool sound = served_open(TAKE(&arena, struct served, 1), &arena, path, error);
    arena_free(&arena);
    return sound;
}

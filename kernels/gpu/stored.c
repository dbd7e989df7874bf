#include "kernels/gpu/stored.h"

#include "runtime/base/files.h"
#include "runtime/base/log.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

static uint64_t add_shapes(uint64_t hash, const struct op *op, const struct method *method)
{
    struct banks sides[SIDE_COUNT];
    banks_of(sides, op, method);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        FOR_EACH_BANK (bank, &sides[side]) {
            const uint32_t shape[] = {bank->inputs,  bank->outputs,
                                      bank->experts, bank->scales,
                                      bank->group,   bank->scales ? 0 : bank_format(bank)->id};
            hash = XXH3_64bits_withSeed(shape, sizeof shape, hash);
        }
    }
    return hash;
}

struct stored_name stored_name(const struct gpu_executor *executor, const struct op_list *ops)
{
    uint64_t shapes = 0;
    for (uint32_t i = 0; i < ops->count; i++)
        shapes = add_shapes(shapes, &ops->ops[i], &executor->method);
    const struct gpu_features *features = &executor->method.features;
    struct stored_name name;
    snprintf(name.path, sizeof name.path, "%s/%s%s%s-%016" PRIx64 ".profile", executor->state_dir,
             executor->method.profile.name, executor->without_dot ? "-no-dot" : "",
             features->core_side ? "-cores" : "", shapes);
    snprintf(name.key, sizeof name.key, "device %04x:%04x, driver %s, shaders %016" PRIx64,
             features->pci_vendor, features->pci_device, features->driver, shaders_hash());
    // The INI reader would take it for a comment.
    for (char *at = name.key; (at = strchr(at, ';'));)
        *at = ',';
    return name;
}

static bool read_profile(struct profile *profile, const char *board, const struct stored_name *name,
                         struct arena *arena, struct error *error)
{
    const char *text = files_read_text(arena, name->path, PROFILE_BYTES_MAX, error);
    if (!text || !profile_parse(profile, board, text, error))
        return false;
    if (!*profile->key)
        return FAIL(error, "it is cut short");
    return strcmp(profile->key, name->key) == 0 ||
           FAIL(error, "it was tuned for another device, driver or version of Trivet");
}

void stored_adopt(struct gpu_executor *executor, const struct op_list *ops)
{
    struct stored_name name = stored_name(executor, ops);
    struct stat status;
    if (stat(name.path, &status) != 0)
        return;
    struct arena arena = {0};
    struct profile *profile = TAKE(&arena, struct profile, 1);
    struct error error;
    if (read_profile(profile, executor->method.profile.name, &name, &arena, &error)) {
        executor->method.profile = *profile;
        method_settle(&executor->method, executor->without_dot);
        log_line("using the tuned profile %s", name.path);
    } else {
        log_line("ignoring %s: %s; run `trivet tune` again", name.path, error.text);
    }
    arena_free(&arena);
}

bool stored_write(const struct stored_name *name, struct profile *profile, struct error *error)
{
    char text[PROFILE_BYTES_MAX];
    memcpy(profile->key, name->key, sizeof profile->key);
    FILE *file = fmemopen(text, sizeof text, "w");
    if (!file)
        return FAIL(error, "cannot write %s: out of memory", name->path);
    fputs("; Written by `trivet tune`. Delete it to go back to the built-in profile.\n\n", file);
    profile_print(profile, file);
    long length = ftell(file);
    fclose(file);
    return files_replace(name->path, text, (size_t)length, error);
}

#include "runtime/cli/changes.h"

#include "board/board.h"
#include "runtime/base/files.h"
#include "runtime/base/log.h"
#include "runtime/cli/models.h"
#include "runtime/text/buffer.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#define STORE_NAME "changes"

// Not those that say who can reach the service, or which files and devices it may write to.
static const char *const changeable[] = {
    "model",     "model-hash", "max-tokens",  "slots", "context",
    "device",    "threads",    "gpu-without", "board", "clocks",
    "extra-cus", "heat-limit", "silence",     "drain", "cpu-fallback",
};

// Errands, as forks, find it as the start left it.
static struct settings owners;

struct change {
    const char *name; // as the table of settings spells it
    char value[SETTING_TEXT_MAX];
};

static bool is_changeable(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(changeable); i++)
        if (!strcmp(name, changeable[i]))
            return true;
    return false;
}

// NAME VALUE, or NAME=VALUE, which may leave the value empty.
static bool read_change(struct change *change, struct span line, struct error *error)
{
    char text[2 * SETTING_TEXT_MAX];
    snprintf(text, sizeof text, "%.*s", (int)line.size, line.bytes);
    size_t length = strcspn(text, " =");
    const char *value = text + length + strspn(text + length, " ");
    change->name = settings_name(text, length);
    if (!change->name)
        return FAIL(error, "no setting is called '%.*s'; 'config' lists them", (int)length, text);
    if (!is_changeable(change->name))
        return FAIL(error, "%s can be set only at the service's start", change->name);
    if (!*value)
        return FAIL(error, "give %s a value", change->name);
    value += *value == '=';
    return snprintf(change->value, sizeof change->value, "%s", value + strspn(value, " ")) <
               (int)sizeof change->value ||
           FAIL(error, "%s is longer than the limit of %d bytes", change->name,
                SETTING_TEXT_MAX - 1);
}

// Takes the first line off `list`.
static struct span next_line(struct span *list)
{
    struct span line = span_slice(*list, 0, span_find(*list, "\n"));
    *list = span_from(*list, LESSER(line.size + 1, list->size));
    return line;
}

static bool mentions(struct span list, const char *name)
{
    struct change change;
    struct error unused;
    while (list.size)
        if (read_change(&change, next_line(&list), &unused) && change.name == name)
            return true;
    return false;
}

// Drops the oldest line that a later one overrules, which only a long roll-back would miss.
static bool shorten(char *list)
{
    struct change change;
    struct error unused;
    for (struct span rest = span_of(list); rest.size;) {
        char *start = list + strlen(list) - rest.size;
        if (read_change(&change, next_line(&rest), &unused) && mentions(rest, change.name)) {
            memmove(start, rest.bytes, rest.size + 1);
            return true;
        }
    }
    return false;
}

static bool add(struct settings *settings, const struct change *change, struct error *error)
{
    char *list = settings->changes;
    size_t size = strlen(change->name) + strlen(change->value) + sizeof "=\n";
    while (strlen(list) + size > sizeof settings->changes)
        if (!shorten(list))
            return FAIL(error, "the changes are past their limit of %d bytes", CHANGES_BYTES_MAX);
    if (!settings_set(settings, change->name, change->value, error))
        return false;
    snprintf(list + strlen(list), size, "%s=%s\n", change->name, change->value);
    return true;
}

struct store_path {
    char text[SETTING_TEXT_MAX + sizeof STORE_NAME];
};

static struct store_path store_of(const struct settings *settings)
{
    struct store_path path;
    snprintf(path.text, sizeof path.text, "%s/" STORE_NAME, settings->state_dir);
    return path;
}

static bool restore_line(struct settings *settings, struct span line, struct error *error)
{
    struct change change;
    if (!read_change(&change, line, error))
        return false;
    if (settings_is_flagged(settings, change.name))
        return true;
    if (!strcmp(change.name, "model") && access(change.value, R_OK) != 0)
        return FAIL(error, "cannot open %s: %s", change.value, strerror(errno));
    return add(settings, &change, error);
}

void changes_restore(struct settings *settings)
{
    owners = *settings;
    struct store_path path = store_of(settings);
    if (access(path.text, F_OK) != 0)
        return;
    struct arena arena = {0};
    struct error error;
    const char *text = files_read_text(&arena, path.text, CHANGES_BYTES_MAX, &error);
    bool sound = text != NULL;
    for (struct span list = span_of(text ? text : ""); list.size;) {
        struct span line = next_line(&list);
        sound &= !line.size || restore_line(settings, line, &error);
    }
    arena_free(&arena);
    if (!sound)
        log_line("warning: left out some of %s: %s", path.text, error.text);
    struct change change;
    for (struct span list = span_of(settings->changes); list.size;)
        if (read_change(&change, next_line(&list), &error) && !mentions(list, change.name))
            log_line("%s is %s, as set from the console (in %s)", change.name, change.value,
                     path.text);
}

bool changes_store(const struct errand_call *call, struct error *error)
{
    const struct settings *settings = call->settings;
    struct store_path path = store_of(settings);
    if (!files_make_folders(path.text, error) ||
        !files_replace(path.text, settings->changes, strlen(settings->changes), error))
        log_line("warning: the console's changes last only until the service stops: %s",
                 error->text);
    return true;
}

bool changes_show(const struct errand_call *call, struct error *error)
{
    (void)error;
    const struct settings *settings = call->settings;
    char value[SETTING_TEXT_MAX];
    const char *name;
    for (size_t at = 0; (name = settings_next(settings, &at, value));)
        printf("%c %-13s %s\n",
               mentions(span_of(settings->changes), name) ? '+'
               : is_changeable(name)                      ? ' '
                                                          : '-',
               name, value);
    puts("+ changed from the console    - can be set only at the service's start");
    return true;
}

static bool announce(struct settings *settings)
{
    settings->changes_are_new = true;
    puts("Starting again with that; 'status' shows how it goes. It is kept once the model has "
         "loaded, and if that fails the last settings that worked return.");
    return true;
}

static bool make_change(struct settings *settings, struct change *change, struct error *error)
{
    if (!strcmp(change->name, "model") && !models_choose(&owners, change->value, error))
        return false;
    if (!add(settings, change, error) || (*settings->board && !board_named(settings->board, error)))
        return false;
    printf("%s = %s\n", change->name, change->value);
    if (settings_is_flagged(settings, change->name))
        printf("The service's command line sets %s too, and wins at its next start.\n",
               change->name);
    return announce(settings);
}

bool changes_set(const struct errand_call *call, struct error *error)
{
    struct change change;
    return read_change(&change, span_of(call->argument), error) &&
           make_change(call->settings, &change, error);
}

bool changes_switch_model(const struct errand_call *call, struct error *error)
{
    struct change change = {settings_name("model", strlen("model")), ""};
    snprintf(change.value, sizeof change.value, "%s", call->argument);
    return make_change(call->settings, &change, error);
}

bool changes_list_models(const struct errand_call *call, struct error *error)
{
    return models_list(&owners, call->settings->model, error);
}

bool changes_roll_back(const struct errand_call *call, struct error *error)
{
    struct settings earlier = owners;
    struct span list = span_of(call->settings->changes), line = next_line(&list);
    if (!line.size)
        return FAIL(error, "nothing has been changed from the console");
    for (struct change change; list.size; line = next_line(&list))
        if (!read_change(&change, line, error) || !add(&earlier, &change, error))
            return false;
    printf("Undoing %.*s\n", (int)line.size, line.bytes);
    *call->settings = earlier;
    return announce(call->settings);
}

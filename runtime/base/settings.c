#include "runtime/base/settings.h"

#include "runtime/base/files.h"

#include <ctype.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum kind {
    KIND_SWITCH,  // bool; takes no value
    KIND_TEXT,    // char[SETTING_TEXT_MAX]
    KIND_PATH,    // the same; in a file, relative to that file's folder
    KIND_NAME,    // the same, folded as the names of settings are
    KIND_ADDRESS, // struct address
    KIND_NUMBER,  // uint32_t
    KIND_NUMBERS, // struct number_list
    KIND_CHOICE,  // uint32_t: the index of one of the words of `value`
    KIND_CHOICES, // uint32_t: a bit for each of those words
};

struct setting {
    const char *name, *value;
    unsigned groups;
    enum kind kind;
    size_t offset;
    const char *help, *preset;
    uint32_t least, most;
};

#define AT(kind, field) KIND_##kind, offsetof(struct settings, field)

// Only these may stand in a file. The rest say what one run is to do.
enum {
    LASTING = SETTINGS_ADDRESS | SETTINGS_TCP | SETTINGS_LINE | SETTINGS_SERVICE | SETTINGS_DEVICE |
              SETTINGS_MEMORY
};

// clang-format off
static const struct setting table[] = {
    {"config", "FILE", ~0U, AT(PATH, config),
     .help = "read settings from an INI file; flags override it"},
    {"model", "FILE", SETTINGS_DEVICE, AT(PATH, model),
     .help = "the GGUF file, in place of MODEL"},
    {"model-hash", "XXH128", SETTINGS_SERVICE | SETTINGS_SELFTEST, AT(TEXT, model_hash),
     .help = "refuse a model whose `xxhsum -H2` is another"},
    {"model-dir", "DIR", SETTINGS_SERVICE, AT(PATH, model_dir),
     .help = "the console's choice of models, if not MODEL's folder"},

    {"socket", "PATH", SETTINGS_ADDRESS, AT(PATH, socket),
     .help = "the service's UNIX socket"},
    {"listen", "HOST:PORT", SETTINGS_TCP, AT(ADDRESS, listen),
     .help = "serve on TCP too; needs --key-file"},
    {"key-file", "FILE", SETTINGS_TCP, AT(PATH, key_file),
     .help = "holds the key that TCP clients must send"},
    {"max-tokens", "N", SETTINGS_SERVICE | SETTINGS_ASK, AT(NUMBER, max_tokens),
     "the longest answer; 0 for no limit", "0", 0, CONTEXT_MAX},

    {"serial", "TTY", SETTINGS_SERVICE, AT(PATH, serial),
     .help = "offer the console on this serial line"},
    {"serial", "TTY", SETTINGS_CTL, AT(PATH, ctl.serial),
     .help = "reach the service over this serial line"},
    {"baud", "N", SETTINGS_LINE, AT(NUMBER, baud),
     "the serial line's rate", "115200", 9600, 3000000},
    {"silence", "SECONDS", SETTINGS_SERVICE, AT(NUMBER, silence),
     "replace a process that makes no progress for this long", "8", 1, 3600},
    {"drain", "SECONDS", SETTINGS_SERVICE, AT(NUMBER, drain),
     "that answers may take to finish after SIGTERM", "20", 0, 3600},
    {"reboot", "off|on", SETTINGS_SERVICE, AT(CHOICE, reboot),
     .help = "reboot the machine when nothing else revives the GPU", "off"},
    {"cpu-fallback", "off|on", SETTINGS_SERVICE, AT(CHOICE, cpu_fallback),
     .help = "go on with the CPU when the GPU is lost for good", "on"},
    {"watchdog", "DEVICE", SETTINGS_SERVICE | SETTINGS_SELFTEST, AT(PATH, watchdog),
     .help = "feed this hardware watchdog, such as /dev/watchdog"},
    {"system-root", "DIR", SETTINGS_SERVICE | SETTINGS_SELFTEST, AT(PATH, system_root),
     .help = "where to find the machine's /proc, /sys and /dev"},

    {"slots", "N", SETTINGS_MEMORY, AT(NUMBER, slots),
     "requests answered at once", "4", 1, SLOTS_MAX},
    {"context", "N", SETTINGS_MEMORY, AT(NUMBER, context),
     "tokens that all slots share; 0 for all that fit", "0", 0, CONTEXT_MAX},

    {"device", "auto|gpu|cpu|reference", SETTINGS_DEVICE, AT(CHOICE, device),
     .help = "what runs the model", "auto"},
    {"threads", "N", SETTINGS_DEVICE, AT(NUMBER, threads),
     "of the CPU device; 0 for one on each core", "0", 0, THREADS_MAX},
    {"gpu-without", "dot|matrix", SETTINGS_DEVICE, AT(CHOICES, gpu_without),
     .help = "GPU features to leave unused, with commas between"},
    {"board", "NAME", SETTINGS_DEVICE, AT(NAME, board),
     .help = "take this board's profile, not the detected one's"},
    {"state-dir", "DIR", SETTINGS_DEVICE, AT(PATH, state_dir),
     .help = "holds shaders, tuned profiles and the flight recorder"},

    {"clocks", "untouched|stock|cool|fast|fastest", SETTINGS_DEVICE, AT(CHOICE, clocks),
     .help = "a BC-250's GPU clock and voltage; needs root", "untouched"},
    {"extra-cus", "off|on", SETTINGS_DEVICE, AT(CHOICE, extra_cus),
     .help = "use all 40 of a BC-250's CUs; needs root", "off"},
    {"heat-limit", "CELSIUS", SETTINGS_DEVICE, AT(NUMBER, heat_limit),
     "slow down above this; 0 for the board's own", "0", 0, 95},

    {"prefill", "N,...", SETTINGS_BENCH, AT(NUMBERS, bench.prefill),
     "prompt lengths to time; 0 for none", "512", 0, CONTEXT_MAX},
    {"batch", "N,...", SETTINGS_BENCH, AT(NUMBERS, bench.batch),
     "streams to decode at once; 0 for none", "1,8", 0, SLOTS_MAX},
    {"depth", "N,...", SETTINGS_BENCH, AT(NUMBERS, bench.depth),
     "tokens that each stream already holds", "0", 0, CONTEXT_MAX},
    {"tokens", "N", SETTINGS_BENCH, AT(NUMBER, bench.tokens),
     "to decode in each stream", "128", 1, CONTEXT_MAX},
    {"repeats", "N", SETTINGS_BENCH, AT(NUMBER, bench.repeats),
     "timings of which to take the median", "3", 1, BENCH_REPEATS_MAX},

    {"seconds", "N", SETTINGS_TUNE, AT(NUMBER, tune_seconds),
     "after which to try nothing new", "100", 1, 86400},

    {"text", "FILE", SETTINGS_SCORE, AT(PATH, score.text),
     .help = "the text to score"},
    {"ids", "FILE", SETTINGS_SCORE, AT(PATH, score.ids),
     .help = "token ids to score, with white space between"},
    {"logits", "FILE", SETTINGS_SCORE, AT(PATH, score.logits),
     .help = "write a row of little-endian f32 for each token"},
    {"batch", "N", SETTINGS_SCORE, AT(NUMBER, score.batch),
     "tokens in a step", "64", 1, STEP_ROWS_MAX},
    {"window", "N", SETTINGS_SCORE, AT(NUMBER, score.window),
     "start afresh after N tokens; 0: 512 of text, all ids", "0", 0, CONTEXT_MAX},

    {"system", "TEXT", SETTINGS_ASK, AT(TEXT, ask.system),
     .help = "the system message"},
    {"think", "", SETTINGS_ASK, AT(SWITCH, ask.think),
     .help = "let the model think first, on standard error"},

    {"json", "", SETTINGS_REPORT, AT(SWITCH, json),
     .help = "print the report as JSON"},
    {"help", "", ~0U, AT(SWITCH, help),
     .help = "print this"},
};
// clang-format on

_Static_assert(COUNT_OF(table) <= 64, "`flagged` has a bit for each row");

// Values

static const char blanks[] = " \t";

// Without the blanks around it.
static const char *trim(const char *text, size_t *length)
{
    while (*length > 0 && isblank((unsigned char)text[*length - 1]))
        --*length;
    size_t leading = LESSER(strspn(text, blanks), *length);
    *length -= leading;
    return text + leading;
}

// Letter case does not matter in a name, and '_' is '-'.
static char folded(char letter)
{
    return (char)(letter == '_' ? '-' : tolower((unsigned char)letter));
}

// Digits, and then perhaps a K for 1024.
static bool parse_number(const struct setting *setting, const char *text, size_t length,
                         uint32_t *number, struct error *error)
{
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    if (toupper((unsigned char)*end) == 'K') {
        value = LESSER(value, UINT32_MAX) * KIB;
        end++;
    }
    if (!isdigit((unsigned char)*text) || end != text + length || value < setting->least ||
        value > setting->most)
        return FAIL(error, "'%.*s' is not a whole number from %u to %u", (int)length, text,
                    setting->least, setting->most);
    *number = (uint32_t)value;
    return true;
}

static bool parse_choice(const struct setting *setting, const char *text, size_t length,
                         uint32_t *index, struct error *error)
{
    *index = 0;
    for (const char *word = setting->value; *word; ++*index) {
        size_t word_length = strcspn(word, "|");
        if (word_length == length && !strncasecmp(word, text, length))
            return true;
        word += word_length + (word[word_length] == '|');
    }
    return FAIL(error, "'%.*s' is not one of %s", (int)length, text, setting->value);
}

static bool parse_address(const char *text, struct address *address, struct error *error)
{
    *address = (struct address){0};
    if (!*text)
        return true;
    int end = 0;
    if (sscanf(text, "[%255[^]]]:%5[0-9]%n", address->host, address->port, &end) != 2 &&
        sscanf(text, "%255[^]:/[]:%5[0-9]%n", address->host, address->port, &end) != 2)
        end = 0;
    if (text[end] || strtoul(address->port, NULL, 10) > UINT16_MAX)
        return FAIL(error, "'%s' is not HOST:PORT, such as 127.0.0.1:8080 or [::]:8080", text);
    return true;
}

static bool parse_list(const struct setting *setting, const char *text, struct number_list *list,
                       struct error *error)
{
    for (list->count = 0; text; list->count++) {
        if (list->count == SETTING_LIST_MAX)
            return FAIL(error, "a list holds at most %d items", SETTING_LIST_MAX);
        size_t length = strcspn(text, ",");
        const char *rest = text[length] ? text + length + 1 : NULL, *item = trim(text, &length);
        if (!(setting->kind == KIND_NUMBERS ? parse_number : parse_choice)(
                setting, item, length, &list->values[list->count], error))
            return false;
        text = rest;
    }
    return true;
}

static bool assign(struct settings *settings, const struct setting *setting, const char *text,
                   struct error *error)
{
    void *field = (char *)settings + setting->offset;
    struct number_list choices = {0};
    switch (setting->kind) {
    case KIND_SWITCH:
        *(bool *)field = true;
        return true;
    case KIND_TEXT:
    case KIND_PATH:
    case KIND_NAME:
        if (snprintf(field, SETTING_TEXT_MAX, "%s", text) >= SETTING_TEXT_MAX)
            return FAIL(error, "longer than the limit of %d bytes", SETTING_TEXT_MAX - 1);
        for (char *letter = field; setting->kind == KIND_NAME && *letter; letter++)
            *letter = folded(*letter);
        return true;
    case KIND_ADDRESS:
        return parse_address(text, field, error);
    case KIND_NUMBER:
        return parse_number(setting, text, strlen(text), field, error);
    case KIND_NUMBERS:
        return parse_list(setting, text, field, error);
    case KIND_CHOICE:
        return parse_choice(setting, text, strlen(text), field, error);
    case KIND_CHOICES:
        if (*text && !parse_list(setting, text, &choices, error))
            return false;
        *(uint32_t *)field = 0;
        for (uint32_t i = 0; i < choices.count; i++)
            *(uint32_t *)field |= 1U << choices.values[i];
        return true;
    }
    __builtin_unreachable();
}

static const struct setting *find(const char *name, size_t length, unsigned groups)
{
    for (const struct setting *setting = table; setting < table + COUNT_OF(table); setting++) {
        size_t same = 0;
        while (same < length && setting->name[same] == folded(name[same]))
            same++;
        if (same == length && !setting->name[same] && setting->groups & groups)
            return setting;
    }
    return NULL;
}

// The file

struct reading {
    struct settings *settings;
    const char *path, *rest;
    int line, failed_line;
    int line_of[COUNT_OF(table)];
    struct error *error;
};

// Gives inih one line at a time, so that we know which it has. Indentation is left out, or inih
// would take the line for more of the value above.
static char *next_line(char *line, int room, void *context)
{
    struct reading *reading = context;
    if (!*reading->rest || reading->failed_line)
        return NULL;
    reading->line++;
    const char *start = reading->rest + strspn(reading->rest, blanks);
    size_t length = strcspn(start, "\n");
    reading->rest = start + length + (start[length] == '\n');
    if (*start == '#' || *start == ';')
        length = 0;
    if (snprintf(line, (size_t)room, "%.*s\n", (int)length, start) < room)
        return line;
    error_set(reading->error, "longer than the limit of %d bytes", room - 2);
    reading->failed_line = reading->line;
    return NULL;
}

// Drops the quotes around a value and a '#' comment after it; inih has dropped a ';' comment.
static bool bare_value(const char **value, size_t *length, struct error *error)
{
    static const char *const quotes[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};
    const char *text = *value;
    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        if (strncmp(text, quotes[i][0], strlen(quotes[i][0])) != 0)
            continue;
        *value += strlen(quotes[i][0]);
        const char *end = strstr(*value, quotes[i][1]);
        if (!end)
            return FAIL(error, "the quotes are not closed");
        *length = (size_t)(end - *value);
        end += strlen(quotes[i][1]);
        end += strspn(end, blanks);
        return !*end || *end == '#' || FAIL(error, "'%s' follows the closing quote", end);
    }
    for (*length = 0; text[*length]; ++*length)
        if (strchr("#;", text[*length]) && (*length == 0 || isblank((uint8_t)text[*length - 1])))
            break;
    *value = trim(text, length);
    return true;
}

static bool assign_key(struct reading *reading, const char *name, const char *value)
{
    struct error *error = reading->error;
    const struct setting *setting = find(name, strlen(name), LASTING);
    if (!setting || setting->groups == ~0U)
        return FAIL(error, "no setting is called '%s'", name);
    int *line = &reading->line_of[setting - table];
    if (*line)
        return FAIL(error, "%s is also set on line %d; remove one", setting->name, *line);
    *line = reading->line;

    size_t length;
    if (!bare_value(&value, &length, error))
        return FAIL_IN(error, "%s", setting->name);
    if (length == 0)
        return true; // the default stays
    const char *slash = strrchr(reading->path, '/');
    bool relative = setting->kind == KIND_PATH && *value != '/' && slash;
    char text[2 * SETTING_TEXT_MAX];
    snprintf(text, sizeof text, "%.*s%.*s", relative ? (int)(slash + 1 - reading->path) : 0,
             reading->path, (int)length, value);
    return assign(reading->settings, setting, text, error) || FAIL_IN(error, "%s", setting->name);
}

static int on_key(void *context, const char *section, const char *name, const char *value)
{
    (void)section; // headings are the owner's own
    struct reading *reading = context;
    if (!assign_key(reading, name, value))
        reading->failed_line = reading->line;
    return true;
}

// Settings copied from a web page come with no-break spaces.
static char *with_plain_spaces(char *text)
{
    char *end = text;
    for (const char *at = text; *at; at++) {
        *end++ = *at;
        if (at[0] == '\xc2' && at[1] == '\xa0') {
            end[-1] = ' ';
            at++;
        }
    }
    *end = '\0';
    return text;
}

static bool read_file(struct settings *settings, const char *path, struct error *error)
{
    struct arena arena = {0};
    char *text = files_read_text(&arena, path, SETTINGS_FILE_BYTES_MAX, error);
    struct reading reading = {.settings = settings, .path = path, .error = error};
    int malformed_line = 0;
    if (text) {
        reading.rest = with_plain_spaces(text);
        malformed_line = ini_parse_stream(next_line, &reading, on_key, &reading);
    }
    arena_free(&arena);
    if (malformed_line)
        return FAIL(error, "%s, line %d: expected 'name = value'", path, malformed_line);
    if (reading.failed_line)
        return FAIL_IN(error, "%s, line %d", path, reading.failed_line);
    return reading.rest != NULL;
}

// The command line

// Notes each flag's value in `given`, and moves the other arguments to the front.
static bool sort_arguments(struct settings *settings, const char *given[], unsigned groups,
                           int count, char **arguments, struct error *error)
{
    bool only_words = false;
    settings->words = arguments;
    for (int i = 0; i < count; i++) {
        const char *flag = strcmp(arguments[i], "-h") ? arguments[i] : "--help";
        if (only_words || flag[0] != '-' || !flag[1]) {
            arguments[settings->word_count++] = arguments[i];
            continue;
        }
        if (!strcmp(flag, "--")) {
            only_words = true;
            continue;
        }
        size_t length = strcspn(flag, "=");
        const struct setting *setting = flag[1] == '-' ? find(flag + 2, length - 2, groups) : NULL;
        if (!setting)
            return FAIL(error, "unknown option %.*s", (int)length, flag);
        const char *value = flag[length] ? flag + length + 1 : NULL;
        if (setting->kind == KIND_SWITCH && value)
            return FAIL(error, "--%s takes no value", setting->name);
        if (setting->kind != KIND_SWITCH && !value) {
            if (i + 1 == count || !strncmp(arguments[i + 1], "--", 2))
                return FAIL(error, "--%s needs a value: %s", setting->name, setting->value);
            value = arguments[++i];
        }
        given[setting - table] = value ? value : "";
    }
    return true;
}

// Sets a path that is still empty, if the variable names a folder.
static void default_under(char *path, const char *variable, const char *tail)
{
    const char *folder = getenv(variable);
    if (!*path && folder && *folder == '/')
        snprintf(path, SETTING_TEXT_MAX, "%s/%s", folder, tail);
}

// Never under /tmp, where another user could stand in for the service.
static void default_paths(struct settings *settings)
{
    default_under(settings->state_dir, "XDG_STATE_HOME", "trivet");
    if (geteuid() != 0) {
        default_under(settings->state_dir, "HOME", ".local/state/trivet");
        default_under(settings->socket, "XDG_RUNTIME_DIR", "trivet.sock");
        default_under(settings->socket, "HOME", ".local/state/trivet/trivet.sock");
    }
    if (!*settings->state_dir)
        snprintf(settings->state_dir, SETTING_TEXT_MAX, "/var/lib/trivet");
    if (!*settings->socket)
        snprintf(settings->socket, SETTING_TEXT_MAX, "/run/trivet.sock");
}

bool settings_read(struct settings *settings, unsigned groups, int count, char **arguments,
                   struct error *error)
{
    *settings = (struct settings){0};
    const char *given[COUNT_OF(table)] = {0};
    if (!sort_arguments(settings, given, groups, count, arguments, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (table[i].preset && !assign(settings, &table[i], table[i].preset, error))
            return false;
    const char *config = given[find("config", strlen("config"), groups) - table];
    if (config && !read_file(settings, config, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        if (given[i] && !assign(settings, &table[i], given[i], error))
            return FAIL_IN(error, "--%s", table[i].name);
        settings->flagged |= (uint64_t)(given[i] != NULL) << i;
    }
    default_paths(settings);
    return true;
}

void settings_print_help(unsigned groups)
{
    enum { HELP_COLUMN = 22 };
    for (const struct setting *setting = table; setting < table + COUNT_OF(table); setting++) {
        if (!(setting->groups & groups))
            continue;
        int column = printf("  --%s %s", setting->name, setting->value);
        if (column >= HELP_COLUMN) {
            putchar('\n');
            column = 0;
        }
        printf("%*s%s", HELP_COLUMN - column, "", setting->help);
        if (setting->preset)
            printf(" [%s]", setting->preset);
        putchar('\n');
    }
}

// One by one

static bool is_lasting(const struct setting *setting)
{
    return setting && setting->groups & LASTING && setting->groups != ~0U;
}

const char *settings_name(const char *name, size_t length)
{
    const struct setting *setting = find(name, length, LASTING);
    return is_lasting(setting) ? setting->name : NULL;
}

bool settings_set(struct settings *settings, const char *name, const char *value,
                  struct error *error)
{
    return assign(settings, find(name, strlen(name), LASTING), value, error) ||
           FAIL_IN(error, "%s", name);
}

bool settings_is_flagged(const struct settings *settings, const char *name)
{
    return settings->flagged >> (find(name, strlen(name), LASTING) - table) & 1 ||
           (!strcmp(name, "model") && settings->word_count > 0);
}

// The words whose bits are set, with commas between.
static void spell_choices(const char *words, uint32_t chosen, char *text)
{
    for (char *end = text; *words; chosen >>= 1) {
        int length = (int)strcspn(words, "|");
        if (chosen & 1)
            end += sprintf(end, "%s%.*s", end > text ? "," : "", length, words);
        words += length + (words[length] == '|');
    }
}

const char *settings_next(const struct settings *settings, size_t *at,
                          char value[static SETTING_TEXT_MAX])
{
    while (*at < COUNT_OF(table) && !is_lasting(&table[*at]))
        ++*at;
    if (*at == COUNT_OF(table))
        return NULL;
    const struct setting *setting = &table[(*at)++];
    const void *field = (const char *)settings + setting->offset;
    const struct address *address = field;
    const uint32_t *number = field;
    *value = '\0';
    if (setting->kind == KIND_TEXT || setting->kind == KIND_PATH || setting->kind == KIND_NAME)
        memcpy(value, field, SETTING_TEXT_MAX);
    else if (setting->kind == KIND_ADDRESS && *address->host)
        snprintf(value, SETTING_TEXT_MAX, strchr(address->host, ':') ? "[%s]:%s" : "%s:%s",
                 address->host, address->port);
    else if (setting->kind == KIND_NUMBER)
        snprintf(value, SETTING_TEXT_MAX, "%u", *number);
    else if (setting->kind == KIND_CHOICE || setting->kind == KIND_CHOICES)
        spell_choices(setting->value, setting->kind == KIND_CHOICE ? 1U << *number : *number,
                      value);
    return setting->name;
}

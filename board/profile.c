#include "board/profile.h"

#include <ini.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// ---- The profiles that are compiled in ----

#define BUILT_IN(X)                                                                                \
    X(bc250, "bc250")                                                                              \
    X(rdna1, "rdna1")                                                                              \
    X(strix_halo, "strix-halo")                                                                    \
    X(strix_point, "strix-point")                                                                  \
    X(generic, "generic")                                                                          \
    X(software, "software")

#define EMBED(symbol, name)                                                                        \
    __asm__(".pushsection .rodata\nprofile_" #symbol ":\n.incbin \"board/profiles/" name           \
            ".ini\"\n.byte 0\n.popsection");                                                       \
    extern const char profile_##symbol[] __attribute__((visibility("hidden")));
BUILT_IN(EMBED)

const char *profile_text(const char *name)
{
#define ROW(symbol, name) {name, profile_##symbol},
    static const char *const texts[][2] = {BUILT_IN(ROW)};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (strcmp(texts[i][0], name) == 0)
            return texts[i][1];
    return NULL;
}

// ---- The text: each side of a rule is a list of "name value" ----

// Fields stand in the order of their struct's members, and one without a name ends them.
struct field {
    const char *name;
    uint32_t usual; // where the text leaves it out
    uint32_t most;
    const char *const *words; // for the values from 0; without them a value is a number from 1
};

static const char *const PRODUCTS[] = {"auto", "dot", "half", "sad"};
static const char *const ROUTED[] = {"either", "no", "yes"};
static const char *const NO_YES[] = {"no", "yes"};

static const struct field CONDITION[] = {
    {"product", 0, 3, PRODUCTS},   {"routed", 0, 2, ROUTED},          {"inputs", 0, 1 << 30, NULL},
    {"outputs", 0, 1 << 30, NULL}, {"width", 0, STEP_ROWS_MAX, NULL}, {0},
};

// clang-format off
static const struct field ARITHMETIC[] = {
    {"product", 0, 3, PRODUCTS}, {"trits", 0, 1, NO_YES}, {"half_attention", 0, 1, NO_YES},
    {"spread", 16, 256}, {"gigamacs", 1000, 1000000}, {0}};
static const struct field SLICES[] = {{"count", 1, 64}, {0}};
static const struct field TILING[] = {
    {"rows", 1, 1024}, {"columns", 1, 256}, {"own_rows", 1, 128}, {"own_columns", 1, 128},
    {"splits", 1, 64}, {"depth", 1, 8}, {"cores", 0, 1, NO_YES}, {0}};
static const struct field DENSE[] = {{"rows", 1, 8}, {"columns", 1, 8}, {"subgroups", 1, 8}, {0}};
static const struct field ATTENTION[] = {{"split_heads", 1, 8}, {"heads", 1, 8}, {"rows", 1, 8}, {0}};
static const struct field DELTA_NET[] = {{"values", 32, 128}, {"own_values", 1, 4}, {"tokens", 1, 32}, {0}};
// clang-format on

static const struct {
    const char *name;
    const struct field *fields;
} TOPICS[TOPIC_COUNT] = {
    [TOPIC_ARITHMETIC] = {"arithmetic", ARITHMETIC},
    [TOPIC_SLICES] = {"slices", SLICES},
    [TOPIC_TERNARY] = {"ternary", TILING},
    [TOPIC_BLOCKS] = {"blocks", TILING},
    [TOPIC_DENSE] = {"dense", DENSE},
    [TOPIC_ATTENTION] = {"attention", ATTENTION},
    [TOPIC_DELTA_NET] = {"delta_net", DELTA_NET},
};

static bool parse_value(uint32_t *value, const struct field *field, const char *text,
                        struct error *error)
{
    if (field->words) {
        for (*value = 0; *value <= field->most; ++*value)
            if (strcasecmp(text, field->words[*value]) == 0)
                return true;
        return FAIL(error, "%s cannot be '%s'", field->name, text);
    }
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    *value = (uint32_t)number;
    return (!*end && number >= 1 && number <= field->most) ||
           FAIL(error, "%s must be from 1 to %u, not '%s'", field->name, field->most, text);
}

static bool parse_fields(void *result, const struct field *fields, const char *text,
                         struct error *error)
{
    uint32_t values[COUNT_OF(TILING)], count = 0;
    for (; fields[count].name; count++)
        values[count] = fields[count].usual;
    char line[INI_MAX_LINE], *rest;
    snprintf(line, sizeof line, "%.*s", (int)strcspn(text, "#"), text); // inih knows only ';' here
    for (char *name = strtok_r(line, " \t,", &rest); name; name = strtok_r(NULL, " \t,", &rest)) {
        if (strcasecmp(name, "any") == 0)
            continue;
        uint32_t i = 0;
        while (i < count && strcasecmp(fields[i].name, name) != 0)
            i++;
        if (i == count)
            return FAIL(error, "'%s' means nothing here", name);
        const char *value = strtok_r(NULL, " \t,", &rest);
        if (!parse_value(&values[i], &fields[i], value ? value : "", error))
            return false;
    }
    memcpy(result, values, count * sizeof *values);
    return true;
}

static bool add_rule(struct profile *profile, const char *section, const char *condition,
                     const char *choice, struct error *error)
{
    struct rule rule = {0};
    while (rule.topic < TOPIC_COUNT && strcasecmp(TOPICS[rule.topic].name, section) != 0)
        rule.topic++;
    if (rule.topic == TOPIC_COUNT)
        return FAIL(error, "there is no section [%s]", section);
    if (profile->rule_count == PROFILE_RULES_MAX)
        return FAIL(error, "%d rules are the limit", PROFILE_RULES_MAX);
    if (!parse_fields(&rule.condition, CONDITION, condition, error) ||
        !parse_fields(&rule.choice, TOPICS[rule.topic].fields, choice, error))
        return false;
    if (rule.topic <= TOPIC_SLICES && rule.condition.width)
        return FAIL(error, "[%s] changes the logits, so it cannot depend on the width", section);
    profile->rules[profile->rule_count++] = rule;
    return true;
}

struct reading {
    struct profile *profile;
    struct error *error;
    bool failed;
};

static int on_line(void *context, const char *section, const char *name, const char *value)
{
    struct reading *reading = context;
    if (strcasecmp(section, "tuned") == 0 && strcasecmp(name, "key") == 0)
        snprintf(reading->profile->key, sizeof reading->profile->key, "%s", value);
    else if (!reading->failed)
        reading->failed = !add_rule(reading->profile, section, name, value, reading->error);
    return !reading->failed;
}

bool profile_parse(struct profile *profile, const char *name, const char *text, struct error *error)
{
    *profile = (struct profile){0};
    snprintf(profile->name, sizeof profile->name, "%s", name);
    struct reading reading = {profile, error, false};
    int line = ini_parse_string(text, on_line, &reading);
    if (line && !reading.failed)
        error_set(error, "expected 'condition = choice'");
    if (line)
        return FAIL_IN(error, "line %d", line);
    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++)
        if (!profile_match(profile, topic, CONDITION_ANY, NULL))
            return FAIL(error, "[%s] has no rule for 'any'", TOPICS[topic].name);
    return true;
}

// Leaves out what is usual.
static void print_fields(const void *from, const struct field *fields, FILE *file)
{
    const char *separator = "";
    for (size_t i = 0; fields[i].name; i++) {
        uint32_t value;
        memcpy(&value, (const char *)from + i * sizeof value, sizeof value);
        if (value == fields[i].usual)
            continue;
        if (fields[i].words)
            fprintf(file, "%s%s %s", separator, fields[i].name, fields[i].words[value]);
        else
            fprintf(file, "%s%s %u", separator, fields[i].name, value);
        separator = ", ";
    }
    fputs(*separator ? "" : "any", file);
}

const char *profile_topic_name(enum topic topic)
{
    return TOPICS[topic].name;
}

bool profile_can_hold(enum topic topic, const union choice *choice)
{
    const struct field *fields = TOPICS[topic].fields;
    for (size_t i = 0; fields[i].name; i++)
        if (choice->values[i] > fields[i].most || (choice->values[i] == 0 && !fields[i].words))
            return false;
    return true;
}

void profile_print(const struct profile *profile, FILE *file)
{
    for (enum topic topic = 0; topic < TOPIC_COUNT; topic++) {
        fprintf(file, "[%s]\n", TOPICS[topic].name);
        for (uint32_t i = 0; i < profile->rule_count; i++) {
            const struct rule *rule = &profile->rules[i];
            if (rule->topic != topic)
                continue;
            print_fields(&rule->condition, CONDITION, file);
            fputs(" = ", file);
            print_fields(&rule->choice, TOPICS[topic].fields, file);
            fputs("\n", file);
        }
        fputs("\n", file);
    }
    // Last, so that a file cut short has no key.
    fprintf(file, "[tuned]\nkey = %s\n", profile->key);
}

static bool within(uint32_t size, uint32_t limit)
{
    return !limit || size <= limit;
}

const struct rule *profile_match(const struct profile *profile, enum topic topic,
                                 struct condition wanted, const struct rule *previous)
{
    const struct rule *end = profile->rules + profile->rule_count;
    for (const struct rule *rule = previous ? previous + 1 : profile->rules; rule < end; rule++) {
        const struct condition *limit = &rule->condition;
        if (rule->topic == topic && (!limit->product || limit->product == wanted.product) &&
            (!limit->routed || limit->routed == wanted.routed) &&
            within(wanted.inputs, limit->inputs) && within(wanted.outputs, limit->outputs) &&
            within(wanted.width, limit->width))
            return rule;
    }
    return NULL;
}

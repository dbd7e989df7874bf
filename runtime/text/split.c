#include "runtime/text/split.h"

#include "runtime/text/utf8.h"

#include <utf8proc.h>

// A character has one class; the rules work on sets of them. The end of the text has none.
enum {
    UPPER = 1 << 0,
    LOWER = 1 << 1,
    CASELESS = 1 << 2,
    MARK = 1 << 3,
    NUMBER = 1 << 4,
    BLANK = 1 << 5,
    NEWLINE = 1 << 6,
    SLASH = 1 << 7,
    SYMBOL = 1 << 8,

    LETTER = UPPER | LOWER | CASELESS,
    SPACE = BLANK | NEWLINE,
    OTHER = MARK | SLASH | SYMBOL,
};

struct character {
    unsigned class;
    size_t end;
};

static unsigned classify_ascii(unsigned char byte)
{
    if (byte >= 'a' && byte <= 'z')
        return LOWER;
    if (byte >= 'A' && byte <= 'Z')
        return UPPER;
    if (byte >= '0' && byte <= '9')
        return NUMBER;
    if (byte == '\r' || byte == '\n')
        return NEWLINE;
    if (utf8_is_space(byte))
        return BLANK;
    return byte == '/' ? SLASH : SYMBOL;
}

static unsigned classify(int32_t code)
{
    switch (utf8proc_category(code)) {
    case UTF8PROC_CATEGORY_LU:
    case UTF8PROC_CATEGORY_LT:
        return UPPER;
    case UTF8PROC_CATEGORY_LL:
        return LOWER;
    case UTF8PROC_CATEGORY_LM:
    case UTF8PROC_CATEGORY_LO:
        return CASELESS;
    case UTF8PROC_CATEGORY_MN:
    case UTF8PROC_CATEGORY_MC:
    case UTF8PROC_CATEGORY_ME:
        return MARK;
    case UTF8PROC_CATEGORY_ND:
    case UTF8PROC_CATEGORY_NL:
    case UTF8PROC_CATEGORY_NO:
        return NUMBER;
    default:
        return utf8_is_space(code) ? BLANK : SYMBOL;
    }
}

static inline struct character character_at(struct span text, size_t at)
{
    if (at == text.size)
        return (struct character){0, at};
    unsigned char byte = (unsigned char)text.bytes[at];
    if (byte < 0x80)
        return (struct character){classify_ascii(byte), at + 1};
    struct utf8_character wide = utf8_first(span_from(text, at));
    return (struct character){classify(wide.code), at + wide.size};
}

// The end of the run of up to `most` characters of these classes that starts at `at`.
static size_t skip_some(struct span text, size_t at, unsigned classes, size_t most)
{
    for (; most > 0; most--) {
        struct character next = character_at(text, at);
        if (!(next.class & classes))
            break;
        at = next.end;
    }
    return at;
}

static size_t skip(struct span text, size_t at, unsigned classes)
{
    return skip_some(text, at, classes, SIZE_MAX);
}

// The functions below match one alternative at the text's start, and return 0 where it fails.

// 's 't 're 've 'm 'll 'd
static size_t contraction(struct span text, bool any_case)
{
    if (text.size < 2 || text.bytes[0] != '\'')
        return 0;
    int fold = any_case ? 0x20 : 0;
    int first = text.bytes[1] | fold, second = text.size > 2 ? text.bytes[2] | fold : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd')
        return 2;
    bool pair =
        ((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l');
    return pair ? 3 : 0;
}

// A run of `classes`, which may follow one space, and then any run of `trailing`.
static size_t spaced_run(struct span text, unsigned classes, unsigned trailing)
{
    size_t from = text.bytes[0] == ' ', end = skip(text, from, classes);
    return end > from ? skip(text, end, trailing) : 0;
}

// White space up to its last line break, if `by_line`. Else all of it, but for a last character
// that can lead the following word, which is of the classes `led`.
static size_t white_space(struct span text, bool by_line, unsigned led)
{
    size_t end = 0, last = 0, line_end = 0;
    struct character next = character_at(text, 0);
    for (; next.class & SPACE; next = character_at(text, end)) {
        last = end;
        end = next.end;
        if (by_line && next.class == NEWLINE)
            line_end = end;
    }
    if (line_end)
        return line_end;
    return last && (next.class & led) ? last : end;
}

// What follows words and contractions in the rules of Qwen and of gpt-4o.
static size_t other_than_word(struct span text, size_t digits, unsigned symbols, unsigned trailing)
{
    size_t end = skip_some(text, 0, NUMBER, digits);
    if (!end)
        end = spaced_run(text, symbols, trailing);
    return end ? end : white_space(text, true, LETTER | NUMBER | OTHER);
}

static size_t split_qwen(struct span text, unsigned letters)
{
    size_t end = contraction(text, true);
    if (end)
        return end;
    size_t from = skip_some(text, 0, (BLANK | OTHER) & ~letters, 1);
    end = skip(text, from, letters);
    return end > from ? end : other_than_word(text, 1, OTHER & ~letters, NEWLINE);
}

static size_t split_qwen2(struct span text)
{
    return split_qwen(text, LETTER);
}

static size_t split_qwen35(struct span text)
{
    return split_qwen(text, LETTER | MARK);
}

// GPT-2's rule; `numbers` is NUMBER, or 0 where the caller has dealt with those.
static size_t split_gpt2(struct span text, unsigned numbers)
{
    const unsigned runs[] = {LETTER, numbers, OTHER};
    size_t end = contraction(text, false);
    for (size_t i = 0; !end && i < COUNT_OF(runs); i++)
        end = spaced_run(text, runs[i], 0);
    return end ? end : white_space(text, false, LETTER | numbers | OTHER);
}

static size_t split_olmo(struct span text)
{
    return split_gpt2(text, NUMBER);
}

static size_t split_smollm(struct span text)
{
    size_t end = skip_some(text, 0, NUMBER, 1);
    return end ? end : split_gpt2(text, 0);
}

// Any capitals, then at least one small letter. Marks and caseless letters count as either.
static size_t ends_small(struct span text, size_t from)
{
    size_t end = 0;
    struct character next = character_at(text, from);
    for (; next.class & (UPPER | CASELESS | MARK); next = character_at(text, next.end))
        if (next.class != UPPER)
            end = next.end;
    return next.class == LOWER ? skip(text, next.end, LOWER | CASELESS | MARK) : end;
}

static size_t split_gpt4o(struct span text)
{
    size_t from = skip_some(text, 0, BLANK | OTHER, 1), end = ends_small(text, from);
    if (!end && from)
        end = ends_small(text, 0);
    if (!end && character_at(text, from).class == UPPER)
        end = skip(text, from, UPPER);
    if (!end)
        return other_than_word(text, 3, OTHER, NEWLINE | SLASH);
    return end + contraction(span_from(text, end), true);
}

split_rule *split_rule_named(struct span name)
{
    static const struct {
        const char *name;
        split_rule *rule;
    } rules[] = {{"qwen2", split_qwen2}, {"qwen35", split_qwen35}, {"olmo", split_olmo},
                 {"mpt", split_olmo},    {"smollm", split_smollm}, {"gpt-4o", split_gpt4o}};
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (span_is(name, rules[i].name))
            return rules[i].rule;
    return NULL;
}

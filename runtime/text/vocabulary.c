#include "runtime/text/vocabulary.h"

#include "runtime/base/limits.h"
#include "runtime/gguf/gguf.h"
#include "runtime/text/utf8.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { TOKEN_BITS = 20, RANK_BITS = 24, RANK_MASK = (1 << RANK_BITS) - 1 };
_Static_assert(VOCABULARY_MAX <= 1 << TOKEN_BITS && MERGES_MAX < RANK_MASK, "a pair fits 64 bits");

struct added_node {
    uint32_t child, sibling; // 0 for none
    uint32_t token;          // plus one
    char byte;
};

// The file's arrays, checked, and the sizes that follow from them.
struct survey {
    struct gguf_value tokens, kinds, merges;
    size_t bytes, added_nodes, word_places, pair_places;
};

static bool is_added(int64_t kind)
{
    return kind == TOKEN_CONTROL || kind == TOKEN_USER_DEFINED;
}

// A power of two that leaves a table at most half full.
static size_t places_for(size_t count)
{
    size_t places = 2;
    while (places < 2 * count)
        places *= 2;
    return places;
}

static bool survey_file(struct survey *survey, const struct gguf *file, struct error *error)
{
    *survey = (struct survey){.added_nodes = 256};
    if (!gguf_get_strings(file, "tokenizer.ggml.tokens", &survey->tokens, error) ||
        !gguf_get_integers(file, "tokenizer.ggml.token_type", &survey->kinds, error) ||
        !gguf_get_strings(file, "tokenizer.ggml.merges", &survey->merges, error))
        return false;
    size_t count = survey->tokens.count;
    if (count > VOCABULARY_MAX || survey->merges.count > MERGES_MAX)
        return FAIL(error, "tokenizer.ggml.tokens or .merges is past its limit of %d or %d entries",
                    VOCABULARY_MAX, MERGES_MAX);
    if (survey->kinds.count != count)
        return FAIL(error, "tokenizer.ggml.token_type does not have one entry for each token; "
                           "download or convert the model again");
    struct gguf_value tokens = survey->tokens;
    for (size_t token = 0; token < count; token++) {
        size_t length = gguf_take_string(&tokens).length;
        if (length > TOKEN_BYTES_MAX)
            return FAIL(error, "tokenizer.ggml.tokens: token %zu is past the limit of %d bytes",
                        token, TOKEN_BYTES_MAX);
        survey->bytes += length;
        if (is_added(gguf_integer_at(&survey->kinds, token)))
            survey->added_nodes += length;
    }
    survey->word_places = places_for(count);
    survey->pair_places = places_for(survey->merges.count);
    return true;
}

uint64_t vocabulary_memory(const struct gguf *file)
{
    struct survey survey;
    struct error error;
    if (!survey_file(&survey, file, &error))
        return 0;
    return survey.bytes + survey.tokens.count + survey.added_nodes * sizeof(struct added_node) +
           survey.pair_places * sizeof(uint64_t) +
           (survey.tokens.count + 1 + survey.word_places + survey.merges.count) * sizeof(uint32_t);
}

// Files spell each byte as a printable character: most as themselves, and 0-32, 127-160 and 173 in
// that order from U+0100. Returns the count of bytes, which is at most that of the spelling.
static size_t unspell(char *bytes, struct span spelt)
{
    size_t count = 0;
    for (size_t at = 0; at < spelt.size;) {
        struct utf8_character next = utf8_first(span_from(spelt, at));
        int32_t moved = next.code - 0x100;
        if (moved < 68) {
            bytes[count++] = (char)(moved <= 32 ? next.code : moved < 67 ? moved + 94 : 173);
        } else {
            memcpy(bytes + count, spelt.bytes + at, next.size);
            count += next.size;
        }
        at += next.size;
    }
    return count;
}

// The place that holds this word, or else the empty one where it belongs.
static uint32_t *word_place(const struct vocabulary *vocabulary, struct span bytes)
{
    for (size_t at = XXH3_64bits(bytes.bytes, bytes.size);; at++) {
        uint32_t *place = &vocabulary->words[at & vocabulary->word_mask];
        if (!*place || span_equal(vocabulary_bytes(vocabulary, *place - 1), bytes))
            return place;
    }
}

uint32_t vocabulary_word(const struct vocabulary *vocabulary, struct span bytes)
{
    uint32_t found = *word_place(vocabulary, bytes);
    return found ? found - 1 : TOKEN_NONE;
}

static uint64_t pair_of(uint32_t left, uint32_t right)
{
    return (uint64_t)left << TOKEN_BITS | right;
}

static uint64_t *pair_place(const struct vocabulary *vocabulary, uint64_t pair)
{
    for (size_t at = XXH3_64bits(&pair, sizeof pair);; at++) {
        uint64_t *place = &vocabulary->pairs[at & vocabulary->pair_mask];
        if (!*place || *place >> RANK_BITS == pair)
            return place;
    }
}

uint32_t vocabulary_rank(const struct vocabulary *vocabulary, uint32_t left, uint32_t right)
{
    uint64_t found = *pair_place(vocabulary, pair_of(left, right));
    return found ? (uint32_t)(found & RANK_MASK) - 1 : RANK_NONE;
}

// The link that leads to this child of a node, or else the empty one where it belongs.
static uint32_t *child_link(struct added_node *nodes, uint32_t parent, char byte)
{
    uint32_t *link = &nodes[parent].child;
    while (*link && nodes[*link].byte != byte)
        link = &nodes[*link].sibling;
    return link;
}

uint32_t vocabulary_added(const struct vocabulary *vocabulary, struct span text,
                          enum spelling spelling)
{
    uint32_t longest = TOKEN_NONE, node = (uint8_t)text.bytes[0];
    for (size_t at = 1;; at++) {
        uint32_t token = vocabulary->added[node].token;
        if (token && (spelling == SPELL_CONTROLS || vocabulary->kinds[token - 1] != TOKEN_CONTROL))
            longest = token - 1;
        node = at < text.size ? *child_link(vocabulary->added, node, text.bytes[at]) : 0;
        if (!node)
            return longest;
    }
}

// The place in the trie for this token, with the path to it made.
static uint32_t *added_place(struct vocabulary *vocabulary, struct span bytes)
{
    uint32_t node = (uint8_t)bytes.bytes[0];
    for (size_t at = 1; at < bytes.size; at++) {
        uint32_t *link = child_link(vocabulary->added, node, bytes.bytes[at]);
        if (!*link) {
            *link = vocabulary->added_nodes++;
            vocabulary->added[*link].byte = bytes.bytes[at];
        }
        node = *link;
    }
    return &vocabulary->added[node].token;
}

static void load_token(struct vocabulary *vocabulary, uint32_t token, struct span spelt,
                       int64_t kind)
{
    char *bytes = vocabulary->bytes + vocabulary->offsets[token];
    size_t size = 0;
    // Some converters mistake these, and a message could then open a turn.
    if (kind == TOKEN_USER_DEFINED && span_starts(spelt, "<|") && span_ends(spelt, "|>"))
        kind = TOKEN_CONTROL;
    if (is_added(kind))
        memcpy(bytes, spelt.bytes, size = spelt.size);
    else if (kind != TOKEN_PADDING)
        size = unspell(bytes, spelt);
    vocabulary->kinds[token] = is_added(kind) ? (uint8_t)kind : TOKEN_NORMAL;
    vocabulary->offsets[token + 1] = vocabulary->offsets[token] + (uint32_t)size;
    if (!size)
        return;
    struct span word = {bytes, size};
    uint32_t *place = is_added(kind) ? added_place(vocabulary, word) : word_place(vocabulary, word);
    if (!*place)
        *place = token + 1;
}

static bool load_merge(struct vocabulary *vocabulary, uint32_t rank, struct span spelt)
{
    size_t gap = span_find(spelt, " ");
    if (gap == spelt.size || spelt.size > TOKEN_BYTES_MAX + 1)
        return false;
    char bytes[TOKEN_BYTES_MAX];
    size_t middle = unspell(bytes, span_slice(spelt, 0, gap));
    struct span both = {bytes, middle + unspell(bytes + middle, span_from(spelt, gap + 1))};
    uint32_t left = vocabulary_word(vocabulary, span_slice(both, 0, middle));
    uint32_t right = vocabulary_word(vocabulary, span_from(both, middle));
    vocabulary->merged[rank] = vocabulary_word(vocabulary, both);
    // No text can reach a merge of or into something that is not a normal token.
    if (left == TOKEN_NONE || right == TOKEN_NONE || vocabulary->merged[rank] == TOKEN_NONE)
        return true;
    uint64_t pair = pair_of(left, right), *place = pair_place(vocabulary, pair);
    if (!*place)
        *place = pair << RANK_BITS | (rank + 1);
    return true;
}

static struct span take_span(struct gguf_value *strings)
{
    struct gguf_string string = gguf_take_string(strings);
    return (struct span){string.bytes, string.length};
}

bool vocabulary_load(struct vocabulary *vocabulary, struct arena *arena, const struct gguf *file,
                     struct error *error)
{
    struct survey survey;
    if (!survey_file(&survey, file, error))
        return false;
    *vocabulary = (struct vocabulary){
        .size = (uint32_t)survey.tokens.count,
        .bytes = TAKE(arena, char, survey.bytes),
        .offsets = TAKE(arena, uint32_t, survey.tokens.count + 1),
        .kinds = TAKE(arena, uint8_t, survey.tokens.count),
        .words = TAKE(arena, uint32_t, survey.word_places),
        .word_mask = survey.word_places - 1,
        .pairs = TAKE(arena, uint64_t, survey.pair_places),
        .pair_mask = survey.pair_places - 1,
        .merged = TAKE(arena, uint32_t, survey.merges.count),
        .added = TAKE(arena, struct added_node, survey.added_nodes),
        .added_nodes = 256,
    };
    for (uint32_t token = 0; token < vocabulary->size; token++)
        load_token(vocabulary, token, take_span(&survey.tokens),
                   gguf_integer_at(&survey.kinds, token));
    for (int value = 0; value < 256; value++)
        vocabulary->byte_tokens[value] =
            vocabulary_word(vocabulary, (struct span){&(char){(char)value}, 1});
    for (uint32_t rank = 0; survey.merges.count > 0; rank++)
        if (!load_merge(vocabulary, rank, take_span(&survey.merges)))
            return FAIL(error,
                        "tokenizer.ggml.merges: entry %u is not two tokens and a space; download "
                        "or convert the model again",
                        rank);
    return true;
}

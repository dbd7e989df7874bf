// A word is merged in place. Each of its tokens is written in the cells of its first and last
// byte, so both neighbours are one step away. The rank of each pair lies at the pair's first byte,
// and a tournament over blocks of ranks finds the lowest, leftmost one in logarithmic time.
#include "runtime/text/tokenizer.h"

#include "runtime/gguf/gguf.h"
#include "runtime/text/split.h"
#include "runtime/text/vocabulary.h"

#include <assert.h>

enum { BLOCK = 16 };

struct tokenizer {
    struct vocabulary vocabulary;
    split_rule *split;
    uint32_t opening, end_count, ends[TOKENIZER_ENDS_MAX];

    // Learnt on the way: the tokens whose own bytes merge into them. Most words are such.
    bool *whole;

    size_t text_bytes_max;
    uint32_t *ranks;
    uint32_t *lowest; // a binary tree from index 1, whose leaves are the blocks of ranks
    size_t leaves;
};

static size_t leaves_for(size_t cells)
{
    size_t leaves = 1;
    while (leaves * BLOCK < cells)
        leaves *= 2;
    return leaves;
}

static uint32_t lowest_in_block(const struct tokenizer *tokenizer, size_t block)
{
    uint32_t lowest = RANK_NONE;
    for (size_t i = 0; i < BLOCK; i++)
        lowest = LESSER(lowest, tokenizer->ranks[block * BLOCK + i]);
    return lowest;
}

static void start_tournament(struct tokenizer *tokenizer, const uint32_t *cells, size_t count)
{
    size_t leaves = tokenizer->leaves = leaves_for(count);
    uint32_t *lowest = tokenizer->lowest;
    for (size_t at = 0; at < leaves * BLOCK; at++)
        tokenizer->ranks[at] =
            at + 1 < count ? vocabulary_rank(&tokenizer->vocabulary, cells[at], cells[at + 1])
                           : RANK_NONE;
    for (size_t block = 0; block < leaves; block++)
        lowest[leaves + block] = lowest_in_block(tokenizer, block);
    for (size_t node = leaves - 1; node > 0; node--)
        lowest[node] = LESSER(lowest[2 * node], lowest[2 * node + 1]);
}

static void set_rank(struct tokenizer *tokenizer, size_t at, uint32_t rank)
{
    tokenizer->ranks[at] = rank;
    uint32_t *lowest = tokenizer->lowest, winner = lowest_in_block(tokenizer, at / BLOCK);
    for (size_t node = tokenizer->leaves + at / BLOCK; node && lowest[node] != winner; node /= 2) {
        lowest[node] = winner;
        winner = LESSER(winner, lowest[node ^ 1]);
    }
}

static size_t find_winner(const struct tokenizer *tokenizer)
{
    const uint32_t *lowest = tokenizer->lowest;
    size_t node = 1;
    while (node < tokenizer->leaves)
        node = 2 * node + (lowest[2 * node] != lowest[1]);
    size_t at = (node - tokenizer->leaves) * BLOCK;
    while (tokenizer->ranks[at] != lowest[1])
        at++;
    return at;
}

// Turns `count` tokens of one byte each into the word's tokens, and returns their count.
static size_t merge(struct tokenizer *tokenizer, uint32_t *cells, size_t count)
{
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    start_tournament(tokenizer, cells, count);
    while (tokenizer->lowest[1] != RANK_NONE) {
        uint32_t token = vocabulary->merged[tokenizer->lowest[1]];
        size_t at = find_winner(tokenizer), end = at + vocabulary_bytes(vocabulary, token).size;
        set_rank(tokenizer, at + vocabulary_bytes(vocabulary, cells[at]).size, RANK_NONE);
        cells[at] = cells[end - 1] = token;
        set_rank(tokenizer, at,
                 end < count ? vocabulary_rank(vocabulary, token, cells[end]) : RANK_NONE);
        if (at > 0)
            set_rank(tokenizer, at - vocabulary_bytes(vocabulary, cells[at - 1]).size,
                     vocabulary_rank(vocabulary, cells[at - 1], token));
    }
    size_t kept = 0;
    for (size_t at = 0; at < count; at += vocabulary_bytes(vocabulary, cells[at]).size)
        cells[kept++] = cells[at];
    return kept;
}

static size_t encode_word(struct tokenizer *tokenizer, struct span word, uint32_t *tokens)
{
    uint32_t known = vocabulary_word(&tokenizer->vocabulary, word);
    if (known != TOKEN_NONE && tokenizer->whole[known]) {
        tokens[0] = known;
        return 1;
    }
    // A byte that has no token is left out, as the model's own tokenizer does.
    size_t count = 0;
    for (size_t at = 0; at < word.size; at++) {
        tokens[count] = tokenizer->vocabulary.byte_tokens[(uint8_t)word.bytes[at]];
        count += tokens[count] != TOKEN_NONE;
    }
    count = merge(tokenizer, tokens, count);
    if (count == 1 && tokens[0] == known)
        tokenizer->whole[known] = true;
    return count;
}

static size_t encode_plain(struct tokenizer *tokenizer, struct span text, uint32_t *tokens)
{
    size_t count = 0;
    while (text.size) {
        size_t size = tokenizer->split(text);
        count += encode_word(tokenizer, span_slice(text, 0, size), tokens + count);
        text = span_from(text, size);
    }
    return count;
}

size_t tokenizer_encode(struct tokenizer *tokenizer, struct span text, enum spelling spelling,
                        uint32_t *tokens)
{
    assert(text.size <= tokenizer->text_bytes_max);
    size_t count = 0, done = 0;
    for (size_t at = 0; at < text.size;) {
        uint32_t added = vocabulary_added(&tokenizer->vocabulary, span_from(text, at), spelling);
        if (added == TOKEN_NONE) {
            at++;
            continue;
        }
        count += encode_plain(tokenizer, span_slice(text, done, at), tokens + count);
        tokens[count++] = added;
        done = at += tokenizer_bytes(tokenizer, added).size;
    }
    return count + encode_plain(tokenizer, span_from(text, done), tokens + count);
}

uint32_t tokenizer_size(const struct tokenizer *tokenizer)
{
    return tokenizer->vocabulary.size;
}

struct span tokenizer_bytes(const struct tokenizer *tokenizer, uint32_t token)
{
    return token < tokenizer_size(tokenizer) ? vocabulary_bytes(&tokenizer->vocabulary, token)
                                             : span_of("");
}

bool tokenizer_is_control(const struct tokenizer *tokenizer, uint32_t token)
{
    return token < tokenizer_size(tokenizer) && tokenizer->vocabulary.kinds[token] == TOKEN_CONTROL;
}

uint32_t tokenizer_find(const struct tokenizer *tokenizer, struct span bytes)
{
    if (!bytes.size)
        return TOKEN_NONE;
    uint32_t added = vocabulary_added(&tokenizer->vocabulary, bytes, SPELL_CONTROLS);
    return tokenizer_bytes(tokenizer, added).size == bytes.size
               ? added
               : vocabulary_word(&tokenizer->vocabulary, bytes);
}

uint32_t tokenizer_opening(const struct tokenizer *tokenizer)
{
    return tokenizer->opening;
}

uint32_t tokenizer_ends(const struct tokenizer *tokenizer, uint32_t ends[TOKENIZER_ENDS_MAX])
{
    memcpy(ends, tokenizer->ends, sizeof tokenizer->ends);
    return tokenizer->end_count;
}

static bool read_split_rule(struct tokenizer *tokenizer, const struct gguf *file,
                            struct error *error)
{
    struct gguf_string kind, name;
    if (!gguf_get_string(file, "tokenizer.ggml.model", &kind, error))
        return false;
    if (!gguf_string_is(kind, "gpt2"))
        return FAIL(error, "tokenizer.ggml.model is '%.*s'; use a model with byte-level BPE (gpt2)",
                    GGUF_SHOWN(kind));
    if (!gguf_get_string(file, "tokenizer.ggml.pre", &name, error))
        return false;
    tokenizer->split = split_rule_named((struct span){name.bytes, name.length});
    if (!tokenizer->split)
        return FAIL(error, "tokenizer.ggml.pre is '%.*s'; the split rules that work are %s",
                    GGUF_SHOWN(name), SPLIT_RULE_NAMES);
    return true;
}

static bool read_token(const struct tokenizer *tokenizer, const struct gguf *file, const char *key,
                       uint32_t *token, struct error *error)
{
    if (!gguf_get_u32(file, key, token, error))
        return false;
    if (*token >= tokenizer_size(tokenizer))
        return FAIL(error, "%s is %u, past the last token; download or convert the model again",
                    key, *token);
    return true;
}

static bool read_opening_and_ends(struct tokenizer *tokenizer, const struct gguf *file,
                                  struct error *error)
{
    const char *asks = "tokenizer.ggml.add_bos_token", *eos = "tokenizer.ggml.eos_token_id";
    bool opens = false;
    tokenizer->opening = TOKEN_NONE;
    if ((gguf_find(file, asks) && !gguf_get_bool(file, asks, &opens, error)) ||
        (opens &&
         !read_token(tokenizer, file, "tokenizer.ggml.bos_token_id", &tokenizer->opening, error)))
        return false;
    if (gguf_find(file, eos) &&
        !read_token(tokenizer, file, eos, &tokenizer->ends[tokenizer->end_count++], error))
        return false;
    // OLMoE's is marked as a word, and a message could then end a turn.
    if (tokenizer->end_count &&
        tokenizer->vocabulary.kinds[tokenizer->ends[0]] == TOKEN_USER_DEFINED)
        tokenizer->vocabulary.kinds[tokenizer->ends[0]] = TOKEN_CONTROL;
    // Files name only one of the tokens with which their model stops.
    static const char *const names[] = {"<|im_end|>", "<|endoftext|>", "<|return|>", "<|call|>"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint32_t token = tokenizer_find(tokenizer, span_of(names[i]));
        if (token != TOKEN_NONE && (!tokenizer->end_count || token != tokenizer->ends[0]))
            tokenizer->ends[tokenizer->end_count++] = token;
    }
    return true;
}

uint64_t tokenizer_memory(const struct gguf *file, size_t text_bytes_max)
{
    const struct gguf_value *tokens = gguf_find(file, "tokenizer.ggml.tokens");
    return sizeof(struct tokenizer) + vocabulary_memory(file) + (tokens ? tokens->count : 0) +
           leaves_for(text_bytes_max) * (BLOCK + 2) * sizeof(uint32_t);
}

struct tokenizer *tokenizer_load(struct arena *arena, const struct gguf *file,
                                 size_t text_bytes_max, struct error *error)
{
    struct tokenizer *tokenizer = TAKE(arena, struct tokenizer, 1);
    if (!read_split_rule(tokenizer, file, error) ||
        !vocabulary_load(&tokenizer->vocabulary, arena, file, error) ||
        !read_opening_and_ends(tokenizer, file, error))
        return NULL;
    tokenizer->whole = TAKE(arena, bool, tokenizer_size(tokenizer));
    tokenizer->text_bytes_max = text_bytes_max;
    tokenizer->ranks = TAKE(arena, uint32_t, leaves_for(text_bytes_max) * BLOCK);
    tokenizer->lowest = TAKE(arena, uint32_t, leaves_for(text_bytes_max) * 2);
    return tokenizer;
}

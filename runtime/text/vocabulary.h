// A model's tokens as raw bytes, and the tables that find them. Only the tokenizer looks inside.
#pragma once

#include "runtime/text/tokenizer.h"

#define RANK_NONE UINT32_MAX

// The values of tokenizer.ggml.token_type that matter here.
enum token_kind { TOKEN_NORMAL = 1, TOKEN_CONTROL = 3, TOKEN_USER_DEFINED = 4, TOKEN_PADDING = 5 };

struct vocabulary {
    uint32_t size;
    char *bytes;
    uint32_t *offsets; // [size + 1], into bytes
    uint8_t *kinds;
    uint32_t byte_tokens[256]; // some vocabularies lack some

    uint32_t *words; // hash table of the normal tokens, each plus one
    size_t word_mask;
    uint64_t *pairs; // hash table of left token, right token and rank plus one
    size_t pair_mask;
    uint32_t *merged; // by rank

    struct added_node *added; // a trie of the added tokens; its first 256 nodes are its roots
    uint32_t added_nodes;
};

uint64_t vocabulary_memory(const struct gguf *file);
bool vocabulary_load(struct vocabulary *vocabulary, struct arena *arena, const struct gguf *file,
                     struct error *error);

static inline struct span vocabulary_bytes(const struct vocabulary *vocabulary, uint32_t token)
{
    const uint32_t *offset = &vocabulary->offsets[token];
    return (struct span){vocabulary->bytes + offset[0], offset[1] - offset[0]};
}

// The normal token of these bytes, or TOKEN_NONE.
uint32_t vocabulary_word(const struct vocabulary *vocabulary, struct span bytes);

// The longest added token that opens the text, or TOKEN_NONE.
uint32_t vocabulary_added(const struct vocabulary *vocabulary, struct span text,
                          enum spelling spelling);

// The place of this pair among the merges, or RANK_NONE.
uint32_t vocabulary_rank(const struct vocabulary *vocabulary, uint32_t left, uint32_t right);

// Byte-level BPE, from the vocabulary and merges in a model's file.
#pragma once

#include "runtime/base/arena.h"
#include "runtime/base/error.h"
#include "runtime/text/span.h"

#define TOKEN_NONE UINT32_MAX

struct gguf;
struct tokenizer;

// Which of the tokens that were added to the vocabulary a text may spell.
enum spelling {
    SPELL_WORDS,   // user-defined ones, such as <think>; a control token's name stays text
    SPELL_CONTROLS // control tokens too, such as <|im_start|>
};

// What tokenizer_load() takes from its arena.
uint64_t tokenizer_memory(const struct gguf *file, size_t text_bytes_max);

// Keeps nothing of the file. `text_bytes_max` is the longest text that will be encoded at once.
struct tokenizer *tokenizer_load(struct arena *arena, const struct gguf *file,
                                 size_t text_bytes_max, struct error *error);

// Returns the count of tokens and adds no BOS. `tokens` needs room for one for each byte of the
// text, and is used as scratch that far. Takes O(n log n) time on any text.
size_t tokenizer_encode(struct tokenizer *tokenizer, struct span text, enum spelling spelling,
                        uint32_t *tokens);

uint32_t tokenizer_size(const struct tokenizer *tokenizer);

// May begin or end inside a UTF-8 character. Empty for padding and past the vocabulary's end.
struct span tokenizer_bytes(const struct tokenizer *tokenizer, uint32_t token);
bool tokenizer_is_control(const struct tokenizer *tokenizer, uint32_t token);

// The token of exactly these bytes, or TOKEN_NONE.
uint32_t tokenizer_find(const struct tokenizer *tokenizer, struct span bytes);

// What the file wants before every prompt, or TOKEN_NONE.
uint32_t tokenizer_opening(const struct tokenizer *tokenizer);

// The tokens that end an answer.
enum { TOKENIZER_ENDS_MAX = 5 };
uint32_t tokenizer_ends(const struct tokenizer *tokenizer, uint32_t ends[TOKENIZER_ENDS_MAX]);

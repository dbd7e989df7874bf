// The model as the front knows it, and the scratch memory in which one request at a time is read.
#pragma once

#include "runtime/front/json.h"
#include "runtime/front/request.h"

struct served {
    char name[128];
    int64_t since;               // seconds of the calendar
    uint32_t max_tokens;         // the owner's cap; 0 for none
    struct tokenizer *tokenizer; // NULL if there is no model, for the cause in `lack`
    struct error lack;
    struct chat_format format;
    struct sampling thinking, direct;

    struct json_reader json;
    struct buffer parts;     // messages that came in parts, joined
    struct buffer rendering; // of a chat
    uint32_t *tokens;        // [TEXT_BYTES_MAX + 1]
    struct message messages[MESSAGES_MAX];
};

uint64_t served_memory(const struct gguf *file);
bool served_open(struct served *served, struct arena *arena, const char *path, struct error *error);

bool served_has_model(const struct served *served, struct refusal *refusal);

// What applies where the request, whose prompt has been read, says nothing. The seed is fresh.
struct sampling served_sampling(const struct served *served, const struct request *request);

// Fills served->rendering.
bool served_render(struct served *served, const struct conversation *chat, struct refusal *refusal);

// Fills served->tokens, which opens with the model's BOS if it has one and `open` is set.
bool served_encode(struct served *served, struct span text, enum spelling spelling, bool open,
                   size_t *count, struct refusal *refusal);

// Fills in the request's tokens, where it has a chat or a text.
bool served_tokenize(struct served *served, struct request *request, struct refusal *refusal);

// Fills served->tokens from a JSON array of ids, which is the request's field `name`.
bool served_read_tokens(struct served *served, yyjson_val *array, const char *name, size_t *count,
                        struct refusal *refusal);

// What a client asks of the model, whichever protocol carried it. Its spans and arrays are good
// only until the next request is read.
#pragma once

#include "runtime/engine/protocol.h"
#include "runtime/text/answer.h"

struct request {
    enum { PROMPT_CHAT, PROMPT_TEXT, PROMPT_TOKENS } kind;
    struct conversation chat;
    struct span text; // may spell control tokens
    const uint32_t *tokens;
    size_t token_count;

    uint32_t max_tokens; // 0 for as many as fit
    bool ignore_end;     // go on past the tokens that end an answer
    struct sampling sampling;
    uint32_t bias_count;
    struct bias biases[BIASES_MAX];
    struct stop_strings stops;

    bool stream, stream_usage;
};

// Chat formats: what a model's Jinja template would render, written out in C.
#pragma once

#include "runtime/text/buffer.h"
#include "runtime/text/tokenizer.h"

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"

enum chat_family {
    CHAT_UNKNOWN,
    CHAT_SMOLLM2,
    CHAT_QWEN3,
    CHAT_QWEN3_DIRECT, // Coder and Instruct, which never think
    CHAT_QWEN35,       // Bonsai 2 2B to 9B too
    CHAT_QWEN38,       // Bonsai 2 27B too
    CHAT_GPT_OSS,
    CHAT_OLMOE,
};
#define CHAT_FAMILY_NAMES "SmolLM2, Qwen3, Qwen3-Coder, Qwen3.5, Bonsai 2, gpt-oss and OLMoE"

// A message of gpt-oss is START role CHANNEL name MESSAGE text END.
#define OSS_START "<|start|>"
#define OSS_CHANNEL "<|channel|>"
#define OSS_MESSAGE "<|message|>"
#define OSS_END "<|end|>"

enum choice { CHOICE_DEFAULT, CHOICE_NO, CHOICE_YES };

// Each pair is whether the template has the switch, and its default.
struct chat_format {
    enum chat_family family;
    bool can_think, thinks;
    bool can_keep_thoughts, keeps_thoughts; // those from before the user's last question
    struct span bos, eos;                   // the caller's to set, from the vocabulary
};

// By the markers in it, since repackagers edit templates.
struct chat_format chat_recognise(struct span template);

enum role { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT };

// Its text is well-formed UTF-8. `reasoning.bytes` is NULL where none was given.
struct message {
    enum role role;
    struct span content, reasoning;
};

enum effort { EFFORT_DEFAULT, EFFORT_HIGHEST, EFFORT_MEDIUM, EFFORT_LOW };

struct conversation {
    const struct message *messages;
    size_t count; // at least 1
    enum choice think, keep_thoughts;
    enum effort effort;
};

// Where the model's output starts.
enum thought { THOUGHT_NONE, THOUGHT_POSSIBLE, THOUGHT_OPEN, THOUGHT_IN_CHANNEL };
enum thought chat_thought(const struct chat_format *format, const struct conversation *chat);

// In a rendering, each of the format's own tokens stands between two of these bytes. UTF-8 has no
// such byte, so no message can pass for the format.
#define CHAT_FENCE "\xff"

// Ends with the opening of the assistant's turn.
void chat_render(struct buffer *out, const struct chat_format *format,
                 const struct conversation *chat);

// As tokenizer_encode(), for a rendering.
size_t chat_encode(struct tokenizer *tokenizer, struct span rendering, uint32_t *tokens);

// Leaves a rendering as the template would have written it.
void chat_remove_fences(struct buffer *rendering);

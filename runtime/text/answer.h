// A model's output as it arrives: mended to UTF-8, split into reasoning and content, and cut at a
// stop string. Both parts only ever grow, so pieces sent early add up to the whole.
#pragma once

#include "runtime/base/limits.h"
#include "runtime/text/chat.h"

// Well-formed UTF-8, and none is empty. They apply to the content alone.
struct stop_strings {
    uint32_t count;
    uint16_t sizes[STOP_STRINGS_MAX];
    char bytes[STOP_STRINGS_MAX][STOP_BYTES_MAX];
};

struct answer {
    enum answer_phase {
        ANSWER_UNDECIDED, // a thought may yet open
        ANSWER_BEFORE_THOUGHT,
        ANSWER_THOUGHT,
        ANSWER_AFTER_THOUGHT,
        ANSWER_CONTENT,
        ANSWER_STOPPED, // by a stop string
    } phase;
    // For gpt-oss, whose phase stays ANSWER_CONTENT: what the coming bytes are part of.
    enum channel {
        CHANNEL_NONE, // the format has none
        CHANNEL_CONTENT,
        CHANNEL_HEADER,
        CHANNEL_ANALYSIS,
        CHANNEL_LATE_ANALYSIS, // after some content, so it has no place in the answer
    } channel;
    size_t header_size;
    char header[32]; // the start of the channel's name
    struct stop_strings stops;
    struct buffer text; // `full` if the heap ran out
    size_t unfinished_size;
    char unfinished[3]; // the start of a character

    // Offsets into `text`. What lies past `settled` waits for the bytes that tell what it is.
    size_t settled, reasoning_from, reasoning_to, content_from, content_to;
};

void answer_begin(struct answer *answer, struct heap *heap, enum thought thought,
                  const struct stop_strings *stops);

// `bytes` are those of one token.
void answer_add(struct answer *answer, struct span bytes);

// A control token is not part of the text, but its name may be a stop string or a thought's tag.
void answer_add_control(struct answer *answer, struct span name);

// No more follows: settles what was held back.
void answer_end(struct answer *answer);

struct span answer_reasoning(const struct answer *answer);
struct span answer_content(const struct answer *answer);

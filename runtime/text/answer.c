#include "runtime/text/answer.h"

#include "runtime/text/utf8.h"

enum match { MATCH_NONE, MATCH_SO_FAR, MATCH_WHOLE };

// Whether `wanted` stands at this offset of the text.
static enum match match_at(const struct answer *answer, size_t at, struct span wanted,
                           bool more_follows)
{
    struct span rest = span_from(buffer_span(&answer->text), at);
    if (memcmp(rest.bytes, wanted.bytes, LESSER(rest.size, wanted.size)) != 0)
        return MATCH_NONE;
    if (rest.size >= wanted.size)
        return MATCH_WHOLE;
    return more_follows ? MATCH_SO_FAR : MATCH_NONE;
}

static struct span stop_string(const struct answer *answer, uint32_t index)
{
    return (struct span){answer->stops.bytes[index], answer->stops.sizes[index]};
}

// Returns true once something else has come.
static bool skip_newlines(struct answer *answer)
{
    while (answer->settled < answer->text.size && answer->text.bytes[answer->settled] == '\n')
        answer->settled++;
    return answer->settled < answer->text.size;
}

static void settle_opening(struct answer *answer, bool more_follows)
{
    skip_newlines(answer);
    enum match match = match_at(answer, answer->settled, span_of(THINK_OPEN), more_follows);
    if (match == MATCH_WHOLE) {
        answer->settled += strlen(THINK_OPEN);
        answer->phase = ANSWER_BEFORE_THOUGHT;
    } else if (match == MATCH_NONE) {
        answer->settled = 0;
        answer->phase = ANSWER_CONTENT;
    }
}

// The line breaks around a thought belong to the format, so those at its end wait for more text.
static void settle_thought(struct answer *answer, bool more_follows)
{
    for (; answer->settled < answer->text.size; answer->settled++) {
        enum match match = match_at(answer, answer->settled, span_of(THINK_CLOSE), more_follows);
        if (match == MATCH_WHOLE) {
            answer->settled += strlen(THINK_CLOSE);
            answer->phase = ANSWER_AFTER_THOUGHT;
        }
        if (match != MATCH_NONE)
            return;
        if (answer->text.bytes[answer->settled] != '\n')
            answer->reasoning_to = answer->settled + 1;
    }
}

static void settle_content(struct answer *answer, bool more_follows)
{
    size_t at = answer->settled, held = answer->text.size;
    for (; at < answer->text.size; at++) {
        for (uint32_t i = 0; i < answer->stops.count; i++) {
            enum match match = match_at(answer, at, stop_string(answer, i), more_follows);
            if (match == MATCH_SO_FAR)
                held = LESSER(held, at);
            if (match == MATCH_WHOLE) {
                answer->content_to = at;
                answer->phase = ANSWER_STOPPED;
                return;
            }
        }
    }
    answer->content_to = answer->settled = held;
}

// Each phase may hand over to the next.
static void settle(struct answer *answer, bool more_follows)
{
    if (answer->channel == CHANNEL_ANALYSIS) {
        answer->reasoning_to = answer->settled = answer->text.size;
        answer->content_from = answer->content_to = answer->settled;
    }
    if (answer->phase == ANSWER_UNDECIDED)
        settle_opening(answer, more_follows);
    if (answer->phase == ANSWER_BEFORE_THOUGHT && skip_newlines(answer)) {
        answer->reasoning_from = answer->reasoning_to = answer->settled;
        answer->phase = ANSWER_THOUGHT;
    }
    if (answer->phase == ANSWER_THOUGHT)
        settle_thought(answer, more_follows);
    if (answer->phase == ANSWER_AFTER_THOUGHT && skip_newlines(answer)) {
        answer->content_from = answer->content_to = answer->settled;
        answer->phase = ANSWER_CONTENT;
    }
    if (answer->phase == ANSWER_CONTENT)
        settle_content(answer, more_follows);
}

void answer_begin(struct answer *answer, struct heap *heap, enum thought thought,
                  const struct stop_strings *stops)
{
    static const enum answer_phase first[] = {[THOUGHT_NONE] = ANSWER_CONTENT,
                                              [THOUGHT_POSSIBLE] = ANSWER_UNDECIDED,
                                              [THOUGHT_OPEN] = ANSWER_BEFORE_THOUGHT,
                                              [THOUGHT_IN_CHANNEL] = ANSWER_CONTENT};
    *answer =
        (struct answer){.phase = first[thought],
                        .channel = thought == THOUGHT_IN_CHANNEL ? CHANNEL_CONTENT : CHANNEL_NONE,
                        .stops = *stops,
                        .text = buffer_make(heap, NULL, 0)};
}

static void take(struct answer *answer, struct span bytes, bool more_follows)
{
    char joined[sizeof answer->unfinished + TOKEN_BYTES_MAX];
    memcpy(joined, answer->unfinished, answer->unfinished_size);
    memcpy(joined + answer->unfinished_size, bytes.bytes, bytes.size);
    size_t size = answer->unfinished_size + bytes.size;
    size_t used = utf8_mend(&answer->text, (struct span){joined, size}, more_follows);
    answer->unfinished_size = size - used;
    memcpy(answer->unfinished, joined + used, size - used);
    settle(answer, more_follows);
}

void answer_add(struct answer *answer, struct span bytes)
{
    if (answer->channel == CHANNEL_HEADER) {
        size_t size = LESSER(bytes.size, sizeof answer->header - answer->header_size);
        memcpy(answer->header + answer->header_size, bytes.bytes, size);
        answer->header_size += size;
    } else if (answer->channel != CHANNEL_LATE_ANALYSIS) {
        take(answer, bytes, true);
    }
}

// Returns whether the token was one of those that frame a message.
static bool change_channel(struct answer *answer, struct span name)
{
    if (span_is(name, OSS_START) || span_is(name, OSS_CHANNEL) || span_is(name, OSS_END)) {
        answer_end(answer);
        answer->channel = CHANNEL_HEADER;
        answer->header_size = 0;
        return true;
    }
    if (answer->channel != CHANNEL_HEADER || !span_is(name, OSS_MESSAGE))
        return false;
    if (!span_starts((struct span){answer->header, answer->header_size}, "analysis"))
        answer->channel = CHANNEL_CONTENT;
    else if (answer->text.size == answer->reasoning_to)
        answer->channel = CHANNEL_ANALYSIS;
    else
        answer->channel = CHANNEL_LATE_ANALYSIS;
    return true;
}

void answer_add_control(struct answer *answer, struct span name)
{
    if (answer->channel != CHANNEL_NONE &&
        (change_channel(answer, name) || answer->channel != CHANNEL_CONTENT))
        return;
    bool matters = answer->phase < ANSWER_AFTER_THOUGHT &&
                   (span_is(name, THINK_OPEN) || span_is(name, THINK_CLOSE));
    for (uint32_t i = 0; i < answer->stops.count && answer->phase != ANSWER_THOUGHT; i++)
        matters |= span_equal(name, stop_string(answer, i));
    if (matters)
        answer_add(answer, name);
}

void answer_end(struct answer *answer)
{
    take(answer, span_of(""), false);
}

struct span answer_reasoning(const struct answer *answer)
{
    return span_slice(buffer_span(&answer->text), answer->reasoning_from, answer->reasoning_to);
}

struct span answer_content(const struct answer *answer)
{
    return span_slice(buffer_span(&answer->text), answer->content_from, answer->content_to);
}

#include "runtime/text/chat.h"

#include "runtime/text/utf8.h"

#include <time.h>

#define FENCED(token) CHAT_FENCE token CHAT_FENCE
#define TURN_OPEN FENCED("<|im_start|>")
#define TURN_CLOSE FENCED("<|im_end|>") "\n"

#define SMOLLM2_SYSTEM "You are a helpful AI assistant named SmolLM, trained by Hugging Face"

static const char *const effort_sentences[] = {
    [EFFORT_HIGHEST] =
        ("Reasoning effort is set to xhigh. Please think carefully through the task, "
         "validate key assumptions, consider plausible alternatives, and prioritize "
         "correctness, consistency, and clarity in the final answer."),
    [EFFORT_MEDIUM] = "",
    [EFFORT_LOW] = ("Reasoning effort is set to low. Keep your thinking brief and focused, moving "
                    "directly to the conclusion without unnecessary elaboration."),
};

static struct span after_last(struct span text, const char *tag)
{
    for (size_t at; (at = span_find(text, tag)) < text.size;)
        text = span_from(text, at + strlen(tag));
    return text;
}

// Qwen2.5's template is much the same, but for a system message of its own.
static bool is_direct_qwen3(struct span template)
{
    return (span_holds(template, "<function=") || span_holds(template, "<args-json-object>")) &&
           !span_holds(after_last(template, "add_generation_prompt"), THINK_OPEN) &&
           !span_holds(template, "enable_thinking") && !span_holds(template, "Alibaba Cloud");
}

static enum chat_family recognise_family(struct span template)
{
    if (span_holds(template, OSS_CHANNEL) && span_holds(template, "Valid channels: analysis"))
        return CHAT_GPT_OSS;
    if (span_starts(template, "{{ bos_token }}") && span_holds(template, "<|user|>") &&
        span_holds(template, "<|assistant|>") && !span_holds(template, "<|end|>") &&
        !span_holds(template, THINK_OPEN))
        return CHAT_OLMOE;
    if (!span_holds(template, "<|im_start|>") || !span_holds(template, "<|im_end|>"))
        return CHAT_UNKNOWN;
    if (span_holds(template, SMOLLM2_SYSTEM))
        return CHAT_SMOLLM2;
    if (is_direct_qwen3(template))
        return CHAT_QWEN3_DIRECT;
    if (!span_holds(template, "last_query_index") ||
        !span_holds(template, THINK_OPEN "\\n\\n" THINK_CLOSE "\\n\\n"))
        return CHAT_UNKNOWN;
    if (span_holds(template, effort_sentences[EFFORT_HIGHEST]))
        return CHAT_QWEN38;
    if (span_holds(template, "<function="))
        return CHAT_QWEN35;
    return span_holds(template, "<args-json-object>") ? CHAT_QWEN3 : CHAT_UNKNOWN;
}

struct chat_format chat_recognise(struct span template)
{
    struct chat_format format = {.family = recognise_family(template)};
    if (format.family == CHAT_UNKNOWN)
        return format;
    format.can_think = format.family == CHAT_GPT_OSS || span_holds(template, "enable_thinking");
    format.thinks = format.can_think &&
                    !span_holds(template, "enable_thinking is defined and enable_thinking is true");
    format.can_keep_thoughts = span_holds(template, "preserve_thinking");
    format.keeps_thoughts = span_holds(template, "preserve_thinking is undefined");
    return format;
}

static bool chosen(bool possible, enum choice choice, bool by_default)
{
    return possible && (choice == CHOICE_DEFAULT ? by_default : choice == CHOICE_YES);
}

enum thought chat_thought(const struct chat_format *format, const struct conversation *chat)
{
    if (format->family == CHAT_GPT_OSS)
        return THOUGHT_IN_CHANNEL;
    if (!chosen(format->can_think, chat->think, format->thinks))
        return THOUGHT_NONE;
    return format->family == CHAT_QWEN3 ? THOUGHT_POSSIBLE : THOUGHT_OPEN;
}

// Jinja's trim, which takes four separators for white space too.
static struct span trim(struct span text)
{
    size_t from = 0, to = 0;
    for (size_t at = 0; at < text.size;) {
        struct utf8_character next = utf8_first(span_from(text, at));
        if (!utf8_is_space(next.code) && (next.code < 0x1c || next.code > 0x1f)) {
            from = to ? from : at;
            to = at + next.size;
        }
        at += next.size;
    }
    return span_slice(text, from, to);
}

static struct span without_leading_newlines(struct span text)
{
    while (span_starts(text, "\n"))
        text = span_from(text, 1);
    return text;
}

static struct span without_outer_newlines(struct span text)
{
    while (span_ends(text, "\n"))
        text.size--;
    return without_leading_newlines(text);
}

static struct span content_of(enum chat_family family, const struct message *message)
{
    return family == CHAT_QWEN35 || family == CHAT_QWEN38 ? trim(message->content)
                                                          : message->content;
}

// The index of the user's last question. Later turns are steps of the answer in progress.
static size_t last_question(enum chat_family family, const struct conversation *chat)
{
    for (size_t i = chat->count; i-- > 0;) {
        if (chat->messages[i].role != ROLE_USER)
            continue;
        struct span text = content_of(family, &chat->messages[i]);
        if (!span_starts(text, "<tool_response>") || !span_ends(text, "</tool_response>"))
            return i;
    }
    return chat->count - 1;
}

static void render_turn(struct buffer *out, const char *opening, struct span text)
{
    buffer_put(out, opening);
    buffer_add(out, text);
    buffer_put(out, TURN_CLOSE);
}

static void render_thought(struct buffer *out, struct span thought)
{
    buffer_put(out, FENCED(THINK_OPEN) "\n");
    buffer_add(out, thought);
    buffer_put(out, "\n" FENCED(THINK_CLOSE) "\n\n");
}

static void render_assistant(struct buffer *out, enum chat_family family,
                             const struct message *message, bool with_thought, bool is_last)
{
    struct span content = content_of(family, message), thought = message->reasoning;
    size_t close = span_find(content, THINK_CLOSE);
    if ((family == CHAT_QWEN3 || family == CHAT_QWEN35) && !thought.bytes && close < content.size) {
        thought = without_outer_newlines(after_last(span_slice(content, 0, close), THINK_OPEN));
        content = without_leading_newlines(after_last(content, THINK_CLOSE));
    }
    buffer_put(out, TURN_OPEN "assistant\n");
    if (with_thought && family == CHAT_QWEN3 && (is_last || thought.size)) {
        render_thought(out, without_outer_newlines(thought));
        content = without_leading_newlines(content);
    } else if (with_thought && (family == CHAT_QWEN35 || family == CHAT_QWEN38)) {
        render_thought(out, trim(thought));
    }
    render_turn(out, "", content);
}

// What the format adds to, or in place of, a system message. Returns how many messages it used.
static size_t render_preamble(struct buffer *out, const struct chat_format *format,
                              const struct conversation *chat)
{
    bool has_system = chat->messages[0].role == ROLE_SYSTEM;
    if (format->family == CHAT_SMOLLM2 && !has_system)
        render_turn(out, TURN_OPEN "system\n", span_of(SMOLLM2_SYSTEM));
    if (format->family != CHAT_QWEN38)
        return 0;
    enum effort level = chat->effort == EFFORT_DEFAULT ? EFFORT_HIGHEST : chat->effort;
    const char *effort = chat_thought(format, chat) ? effort_sentences[level] : "";
    struct span system = has_system ? trim(chat->messages[0].content) : span_of("");
    if (*effort || system.size) {
        buffer_put(out, TURN_OPEN "system\n");
        buffer_put(out, effort);
        render_turn(out, *effort && system.size ? "\n\n" : "", system);
    }
    return has_system;
}

static void render_qwen(struct buffer *out, const struct chat_format *format,
                        const struct conversation *chat)
{
    enum chat_family family = format->family;
    bool keep = chosen(format->can_keep_thoughts, chat->keep_thoughts, format->keeps_thoughts);
    size_t question = last_question(family, chat);
    for (size_t i = render_preamble(out, format, chat); i < chat->count; i++) {
        const struct message *message = &chat->messages[i];
        if (message->role == ROLE_ASSISTANT)
            render_assistant(out, family, message, keep || i > question, i + 1 == chat->count);
        else
            render_turn(out, message->role == ROLE_USER ? TURN_OPEN "user\n" : TURN_OPEN "system\n",
                        content_of(family, message));
    }
    buffer_put(out, TURN_OPEN "assistant\n");
    enum thought thought = chat_thought(format, chat);
    if (thought == THOUGHT_OPEN)
        buffer_put(out, FENCED(THINK_OPEN) "\n");
    else if (thought == THOUGHT_NONE && family != CHAT_SMOLLM2 && family != CHAT_QWEN3_DIRECT)
        render_thought(out, span_of(""));
}

#define OSS_ASSISTANT FENCED(OSS_START) "assistant"
#define OSS_FINAL FENCED(OSS_CHANNEL) "final" FENCED(OSS_MESSAGE)

static void render_gpt_oss(struct buffer *out, const struct conversation *chat)
{
    static const char *const efforts[] = {[EFFORT_DEFAULT] = "medium",
                                          [EFFORT_HIGHEST] = "high",
                                          [EFFORT_MEDIUM] = "medium",
                                          [EFFORT_LOW] = "low"};
    static const char *const openings[] = {
        [ROLE_SYSTEM] = FENCED(OSS_START) "developer" FENCED(OSS_MESSAGE) "# Instructions\n\n",
        [ROLE_USER] = FENCED(OSS_START) "user" FENCED(OSS_MESSAGE),
        [ROLE_ASSISTANT] = OSS_ASSISTANT OSS_FINAL,
    };
    bool thinks = chat->think != CHOICE_NO;
    struct tm today = {0};
    gmtime_r(&(time_t){time(NULL)}, &today);
    buffer_put(out, FENCED(OSS_START) "system" FENCED(OSS_MESSAGE));
    buffer_print(out,
                 "You are ChatGPT, a large language model trained by OpenAI.\n"
                 "Knowledge cutoff: 2024-06\nCurrent date: %d-%02d-%02d\n\nReasoning: %s\n\n"
                 "# Valid channels: analysis, commentary, final. "
                 "Channel must be included for every message.",
                 today.tm_year + 1900, today.tm_mon + 1, today.tm_mday,
                 efforts[thinks ? chat->effort : EFFORT_LOW]);
    buffer_put(out, FENCED(OSS_END));
    for (size_t i = 0; i < chat->count; i++) {
        const struct message *message = &chat->messages[i];
        if (message->role == ROLE_SYSTEM && !message->content.size)
            continue;
        buffer_put(out, openings[message->role]);
        buffer_add(out, message->content);
        buffer_put(out, message->role == ROLE_SYSTEM ? "\n\n" FENCED(OSS_END) : FENCED(OSS_END));
    }
    // The template has no switch for thought, but an answer that starts in this channel has none.
    buffer_put(out, thinks ? OSS_ASSISTANT : OSS_ASSISTANT OSS_FINAL);
}

static void render_fenced(struct buffer *out, struct span token)
{
    buffer_put(out, CHAT_FENCE);
    buffer_add(out, token);
    buffer_put(out, CHAT_FENCE);
}

// Its vocabulary has no tokens for the roles.
static void render_olmoe(struct buffer *out, const struct chat_format *format,
                         const struct conversation *chat)
{
    static const char *const openings[] = {[ROLE_SYSTEM] = "<|system|>\n",
                                           [ROLE_USER] = "<|user|>\n",
                                           [ROLE_ASSISTANT] = "<|assistant|>\n"};
    render_fenced(out, format->bos);
    for (size_t i = 0; i < chat->count; i++) {
        const struct message *message = &chat->messages[i];
        buffer_put(out, openings[message->role]);
        buffer_add(out, message->content);
        if (message->role == ROLE_ASSISTANT)
            render_fenced(out, format->eos);
        if (message->role != ROLE_ASSISTANT || i + 1 < chat->count)
            buffer_put(out, "\n");
    }
    buffer_put(out, openings[ROLE_ASSISTANT]);
}

// Some templates raise on a late system message, or drop it, or raise on a chat with no question.
// Clients replay their history, so those render too, each message in its place.
void chat_render(struct buffer *out, const struct chat_format *format,
                 const struct conversation *chat)
{
    if (format->family == CHAT_GPT_OSS)
        render_gpt_oss(out, chat);
    else if (format->family == CHAT_OLMOE)
        render_olmoe(out, format, chat);
    else
        render_qwen(out, format, chat);
}

size_t chat_encode(struct tokenizer *tokenizer, struct span rendering, uint32_t *tokens)
{
    size_t count = 0;
    for (bool fenced = false; rendering.size; fenced = !fenced) {
        size_t fence = span_find(rendering, CHAT_FENCE);
        count += tokenizer_encode(tokenizer, span_slice(rendering, 0, fence),
                                  fenced ? SPELL_CONTROLS : SPELL_WORDS, tokens + count);
        rendering = span_from(rendering, LESSER(fence + 1, rendering.size));
    }
    return count;
}

void chat_remove_fences(struct buffer *rendering)
{
    size_t kept = 0;
    for (size_t at = 0; at < rendering->size; at++)
        if (rendering->bytes[at] != CHAT_FENCE[0])
            rendering->bytes[kept++] = rendering->bytes[at];
    rendering->size = kept;
}

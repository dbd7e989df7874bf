#include "runtime/front/openai.h"

#include <inttypes.h>

static bool is_chat(const struct reply *reply)
{
    return reply->dialect == &openai_chat;
}

// Leaves the list of choices open.
static void open_object(struct buffer *out, const struct reply *reply)
{
    const char *chat_object = reply->stream ? "chat.completion.chunk" : "chat.completion";
    buffer_print(
        out, "%s{\"id\":\"%s-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%" PRId64 ",\"model\":",
        reply->stream ? "data: " : "", is_chat(reply) ? "chatcmpl" : "cmpl", reply->tag,
        is_chat(reply) ? chat_object : "text_completion", reply->created);
    json_put_text(out, span_of(reply->model));
    buffer_put(out, ",\"choices\":[");
}

static void close_object(struct buffer *out, const struct reply *reply, bool with_usage)
{
    const struct generation *generation = &reply->job->generation;
    buffer_put(out, "]");
    if (with_usage)
        buffer_print(
            out, ",\"usage\":{\"prompt_tokens\":%u,\"completion_tokens\":%u,\"total_tokens\":%u}",
            generation->prompt_count, job_answer_tokens(reply->job), generation->token_count);
    buffer_put(out, reply->stream ? "}\n\n" : "}");
}

// Leaves the choice open for its text.
static void open_choice(struct buffer *out, const struct reply *reply, enum finish finish)
{
    static const char *const reasons[] = {
        [FINISH_NONE] = "null", [FINISH_STOP] = "\"stop\"", [FINISH_LENGTH] = "\"length\""};
    open_object(out, reply);
    buffer_print(out, "{\"index\":0,\"logprobs\":null,\"finish_reason\":%s,", reasons[finish]);
}

static void write_whole(struct buffer *out, const struct reply *reply)
{
    struct span reasoning = answer_reasoning(&reply->job->answer);
    open_choice(out, reply, reply->job->finish);
    buffer_put(out,
               is_chat(reply) ? "\"message\":{\"role\":\"assistant\",\"content\":" : "\"text\":");
    json_put_text(out, answer_content(&reply->job->answer));
    if (reasoning.size) {
        buffer_put(out, ",\"reasoning_content\":");
        json_put_text(out, reasoning);
    }
    buffer_put(out, is_chat(reply) ? "}}" : "}");
    close_object(out, reply, true);
}

static void write_refusal(struct buffer *out, const struct refusal *refusal)
{
    buffer_put(out, "{\"error\":{\"message\":");
    json_put_text(out, span_of(refusal->why.text));
    buffer_print(out, ",\"type\":\"%s\",\"code\":\"%s\",\"param\":",
                 refusal->status < 500 ? "invalid_request_error" : "server_error", refusal->code);
    if (refusal->field)
        json_put_text(out, span_of(refusal->field));
    buffer_put(out, refusal->field ? "}}" : "null}}");
}

static void stream_begin(struct buffer *out, const struct reply *reply)
{
    if (!is_chat(reply))
        return;
    open_choice(out, reply, FINISH_NONE);
    buffer_put(out, "\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}");
    close_object(out, reply, false);
}

static void stream_text(struct buffer *out, const struct reply *reply, struct span text,
                        bool is_reasoning)
{
    const char *delta =
        is_reasoning ? "\"delta\":{\"reasoning_content\":" : "\"delta\":{\"content\":";
    open_choice(out, reply, FINISH_NONE);
    buffer_put(out, is_chat(reply) ? delta : "\"text\":");
    json_put_text(out, text);
    buffer_put(out, is_chat(reply) ? "}}" : "}");
    close_object(out, reply, false);
}

static void stream_end(struct buffer *out, const struct reply *reply)
{
    if (reply->job->refusal.status) {
        buffer_put(out, "data: ");
        write_refusal(out, &reply->job->refusal);
        buffer_put(out, "\n\n");
        return;
    }
    open_choice(out, reply, reply->job->finish);
    buffer_put(out, is_chat(reply) ? "\"delta\":{}}" : "\"text\":\"\"}");
    close_object(out, reply, false);
    if (reply->stream_usage) {
        open_object(out, reply);
        close_object(out, reply, true);
    }
    buffer_put(out, "data: [DONE]\n\n");
}

#define DIALECT(reader)                                                                            \
    {.read = (reader),                                                                             \
     .write_whole = write_whole,                                                                   \
     .write_refusal = write_refusal,                                                               \
     .stream_begin = stream_begin,                                                                 \
     .stream_text = stream_text,                                                                   \
     .stream_end = stream_end,                                                                     \
     .keep_alive = ": keep-alive\n\n"}

const struct dialect openai_chat = DIALECT(openai_read_chat);
const struct dialect openai_completions = DIALECT(openai_read_completion);

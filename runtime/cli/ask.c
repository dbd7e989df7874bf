#include "runtime/base/files.h"
#include "runtime/base/log.h"
#include "runtime/cli/client.h"
#include "runtime/cli/command.h"
#include "runtime/front/json.h"
#include "runtime/text/utf8.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

enum { PIPE_WAIT_SECONDS = 2 };

struct talk {
    const struct settings *settings;
    struct arena arena;
    struct json_reader json;
    struct buffer body; // the request, open after its last message
    struct buffer question, answer;
    FILE *open_line; // the stream on which a line is unfinished, or NULL
    bool finished, cut_short;
};

static void end_line(struct talk *talk)
{
    if (talk->open_line)
        fputc('\n', talk->open_line);
    fflush(stdout);
    talk->open_line = NULL;
}

// Control characters are masked even for a pipe, which may well end at a terminal.
static void show(struct talk *talk, FILE *stream, struct span text)
{
    if (!text.size)
        return;
    if (talk->open_line != stream)
        end_line(talk);
    talk->open_line = span_ends(text, "\n") ? NULL : stream;
    while (text.size) {
        struct utf8_character next = utf8_first(text);
        if (!utf8_is_control(next.code) || next.code == '\n' || next.code == '\t')
            fwrite(text.bytes, 1, next.size, stream);
        else if (next.code != '\r')
            fputc('?', stream);
        text = span_from(text, next.size);
    }
    fflush(stream);
}

static bool on_event(void *context, struct span data, struct error *error)
{
    struct talk *talk = context;
    struct refusal unused;
    yyjson_val *event = json_read(&talk->json, data, &unused);
    struct span fault = json_text(json_field(json_field(event, "error"), "message"));
    if (fault.size)
        return FAIL(error, "%s", fault.bytes);
    yyjson_val *choice = yyjson_arr_get_first(json_field(event, "choices"));
    yyjson_val *delta = json_field(choice, "delta"), *finish = json_field(choice, "finish_reason");
    struct span content = json_text(json_field(delta, "content"));
    show(talk, stderr, json_text(json_field(delta, "reasoning_content")));
    show(talk, stdout, content);
    buffer_add(&talk->answer, content);
    talk->finished |= finish != NULL;
    talk->cut_short |= span_is(json_text(finish), "length");
    return !ferror(stdout) || FAIL(error, "cannot write the answer");
}

static void add_message(struct buffer *body, const char *role, struct span text)
{
    buffer_print(body,
                 "%s{\"role\":\"%s\",\"content\":", span_ends(buffer_span(body), "[") ? "" : ",",
                 role);
    json_put_text(body, text);
    buffer_put(body, "}");
}

static bool post(struct talk *talk, struct error *error)
{
    if (talk->question.full || talk->body.full)
        return FAIL(error, "the request is past the limit of %d bytes", BODY_BYTES_MAX);
    buffer_clear(&talk->answer);
    talk->finished = talk->cut_short = false;
    bool replied = client_call(talk->settings->socket, "/v1/chat/completions",
                               buffer_span(&talk->body), on_event, talk, error);
    end_line(talk);
    if (replied && talk->cut_short)
        log_line("the answer was cut short by --max-tokens or the context");
    return replied && (talk->finished || FAIL(error, "the reply held no answer; check --socket"));
}

// A question that gets no answer stays out of the history.
static bool ask(struct talk *talk, struct error *error)
{
    struct buffer before = talk->body;
    add_message(&talk->body, "user", buffer_span(&talk->question));
    buffer_put(&talk->body, "]}");
    if (!post(talk, error)) {
        talk->body = before;
        return false;
    }
    talk->body.size -= strlen("]}");
    add_message(&talk->body, "assistant", buffer_span(&talk->answer));
    return true;
}

static bool on_model(void *context, struct span data, struct error *error)
{
    struct talk *talk = context;
    struct refusal unused;
    struct span name = json_text(json_field(json_read(&talk->json, data, &unused), "id"));
    if (!name.size)
        return FAIL(error, "what listens on that socket is not Trivet; check --socket");
    log_line("talking to %s; Ctrl-D ends the chat", name.bytes);
    return true;
}

static bool chat(struct talk *talk, struct error *error)
{
    if (!client_call(talk->settings->socket, "/v1/models/any", span_of(""), on_model, talk, error))
        return false;
    struct buffer *line = &talk->question;
    while (fputs("> ", stderr), fgets(line->bytes, (int)line->capacity, stdin)) {
        line->size = strcspn(line->bytes, "\r\n");
        if (line->size && !ask(talk, error))
            log_line("%s", error->text);
    }
    fputc('\n', stderr);
    return true;
}

// Scripts often leave a pipe open that they never write to.
static bool has_input(void)
{
    if (isatty(STDIN_FILENO))
        return false;
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    if (poll(&input, 1, PIPE_WAIT_SECONDS * 1000) == 0)
        log_line("nothing came on standard input in %d s, so it is left out; to wait for it, end "
                 "the text with -",
                 PIPE_WAIT_SECONDS);
    return input.revents & POLLIN;
}

// The words, then what is piped in.
static bool read_question(struct talk *talk, struct error *error)
{
    const struct settings *settings = talk->settings;
    uint32_t count = settings->word_count;
    bool dash = count > 0 && !strcmp(settings->words[count - 1], "-");
    for (uint32_t i = 0; i < count - dash; i++)
        buffer_print(&talk->question, "%s%s", i ? " " : "", settings->words[i]);
    if (dash || count == 0 || has_input()) {
        const char *input = files_read_text(&talk->arena, "/dev/stdin", TEXT_BYTES_MAX, error);
        if (!input)
            return false;
        buffer_print(&talk->question, "%s%s", *input && talk->question.size ? "\n\n" : "", input);
    }
    while (span_ends(buffer_span(&talk->question), "\n"))
        talk->question.size--;
    return talk->question.size || talk->question.full ||
           FAIL(error, "there is no question: give it as an argument, or on standard input");
}

static bool run(const struct settings *settings, struct error *error)
{
    struct talk talk = {.settings = settings};
    talk.json = json_reader_take(&talk.arena);
    talk.body = buffer_take(&talk.arena, BODY_BYTES_MAX);
    talk.question = buffer_take(&talk.arena, BODY_BYTES_MAX);
    talk.answer = buffer_take(&talk.arena, BODY_BYTES_MAX);
    buffer_print(&talk.body,
                 "{\"stream\":true,\"enable_thinking\":%s,\"max_tokens\":%d,\"messages\":[",
                 settings->ask.think ? "true" : "false",
                 settings->max_tokens ? (int)settings->max_tokens : -1);
    if (*settings->ask.system)
        add_message(&talk.body, "system", span_of(settings->ask.system));
    bool done = settings->word_count == 0 && isatty(STDIN_FILENO)
                    ? chat(&talk, error)
                    : read_question(&talk, error) && ask(&talk, error);
    arena_free(&talk.arena);
    return done;
}

const struct command ask_command = {
    .name = "ask",
    .summary = "ask the service a question, or chat with it",
    .operand = OPERAND_TEXT,
    .groups = SETTINGS_ADDRESS | SETTINGS_ASK,
    .run = run,
};

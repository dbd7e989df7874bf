#include "runtime/front/console.h"

#include "runtime/front/openai.h"

// Escaped two-fold and wrapped in an event, this is still a small piece.
enum { PIECE_TEXT_BYTES = SMALL_BYTES / 3 };

// COMMANDS_MAX if there is none. NULL finds a free place.
static size_t place_of(const struct console *console, const struct connection *client)
{
    size_t place = 0;
    while (place < COMMANDS_MAX && console->callers[place].connection != client)
        place++;
    return place;
}

bool console_serves(const struct console *console, const struct connection *client)
{
    return place_of(console, client) < COMMANDS_MAX;
}

static bool admit(const struct console *console, const struct connection *client,
                  struct refusal *refusal)
{
    if (client->key)
        return REFUSE(refusal, 403, "not_over_tcp", NULL,
                      "the console is not offered over TCP; use 'trivet ctl'");
    if (client->parser.method != HTTP_POST)
        return REFUSE(refusal, 405, "wrong_method", NULL, CONSOLE_ROUTE " takes POST");
    return console_serves(console, NULL) ||
           REFUSE(refusal, 429, "console_busy", NULL,
                  "the console is at its limit of %d commands at once", COMMANDS_MAX);
}

static void begin(struct console *console, struct desk *desk, struct connection *client,
                  bool may_change, double now)
{
    struct refusal refusal;
    if (!admit(console, client, &refusal)) {
        reply_refuse(&openai_chat, client, &refusal, now);
        return;
    }
    struct caller *caller = &console->callers[place_of(console, NULL)];
    caller->connection = client;
    task_begin(&caller->task, desk, buffer_span(&client->body), may_change, "\n", now);
    connection_send_piece(client, PIECE_FIRST, now);
}

// Returns true when it is over.
static bool stream(struct task *task, struct connection *client, double now)
{
    while (client->state == CONNECTION_ASKED && connection_is_clear(client)) {
        char bytes[PIECE_TEXT_BYTES];
        struct buffer text = buffer_make(NULL, bytes, sizeof bytes);
        bool over = task_write(task, &text);
        if (text.size) {
            buffer_print(&client->out, "data: {\"%s\":", task->failed ? "failure" : "text");
            json_put_text(&client->out, buffer_span(&text));
            buffer_put(&client->out, "}\n\n");
        } else if (!over && now - client->since >= SILENCE_SECONDS_MAX) {
            buffer_put(&client->out, openai_chat.keep_alive);
        } else if (!over) {
            return false;
        }
        connection_send_piece(client, over ? PIECE_LAST : 0, now);
        if (over)
            return true;
    }
    return client->state == CONNECTION_CLOSED;
}

bool console_advance(struct console *console, struct desk *desk, struct connection *client,
                     bool may_change, double now)
{
    if (client->state != CONNECTION_ASKED && client->state != CONNECTION_CLOSED)
        return false;
    if (!console_serves(console, client)) {
        if (client->state != CONNECTION_ASKED || client->refusal.status || !client->authorised ||
            !span_is(buffer_span(&client->target), CONSOLE_ROUTE))
            return false;
        begin(console, desk, client, may_change, now);
    }
    struct caller *caller = console->callers + place_of(console, client);
    if (caller < console->callers + COMMANDS_MAX && stream(&caller->task, client, now)) {
        task_end(&caller->task, desk);
        caller->connection = NULL;
    }
    return true;
}

void console_interest(const struct console *console, struct pollfd polls[COMMANDS_MAX])
{
    for (size_t i = 0; i < COMMANDS_MAX; i++) {
        const struct caller *caller = &console->callers[i];
        polls[i] = caller->connection && connection_is_clear(caller->connection)
                       ? task_interest(&caller->task)
                       : (struct pollfd){.fd = -1};
    }
}

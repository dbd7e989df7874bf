#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/cli/client.h"
#include "runtime/cli/command.h"
#include "runtime/front/console.h"
#include "runtime/front/terminal.h"
#include "runtime/serial/cable.h"
#include "runtime/serial/tty.h"
#include "runtime/watch/listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum { GREETING_SECONDS = 5 }; // enough for a front to restart

struct control {
    const struct settings *settings;
    struct json_reader json;
    bool failed; // the command has said why
};

static volatile sig_atomic_t interrupted;

static void interrupt(int signal)
{
    (void)signal;
    interrupted = true;
}

static void show(FILE *stream, struct span text)
{
    // The far end has wrapped and masked it already, but need not be trusted with the terminal.
    static struct wrap wrap = {.newline = "\n"};
    while (text.size) {
        char bytes[4 * WRAP_BYTES_MAX];
        struct buffer out = buffer_make(NULL, bytes, sizeof bytes);
        text = span_from(text, wrap_add(&wrap, &out, text));
        fwrite(out.bytes, 1, out.size, stream);
    }
    fflush(stream);
}

static bool on_event(void *context, struct span data, struct error *error)
{
    struct control *control = context;
    struct refusal unused;
    yyjson_val *event = json_read(&control->json, data, &unused);
    yyjson_val *text = json_field(event, "text"), *failure = json_field(event, "failure");
    struct span refusal = json_text(json_field(json_field(event, "error"), "message"));
    if (!text && !failure)
        return FAIL(error, "%s", refusal.size ? refusal.bytes : "that is not Trivet's console");
    control->failed |= failure != NULL;
    show(failure ? stderr : stdout, json_text(failure ? failure : text));
    return !interrupted && (!ferror(stdout) || FAIL(error, "cannot write the output"));
}

// The control socket, or for those who may not use it, the ordinary one.
static bool call_on_socket(struct control *control, struct span line, struct error *error)
{
    char path[SETTING_TEXT_MAX + sizeof CONTROL_SUFFIX];
    snprintf(path, sizeof path, "%s" CONTROL_SUFFIX, control->settings->socket);
    int server = client_connect(path, control->settings->socket, error);
    return server >= 0 && client_exchange(server, CONSOLE_ROUTE, line, on_event, control, error);
}

static void turn(struct cable *cable, const struct settings *settings)
{
    struct pollfd polls[CABLE_POLLS];
    cable_send(cable, clock_seconds());
    poll(polls, COUNT_OF(polls), cable_interest(cable, polls, clock_seconds()));
    cable_receive(cable, polls, clock_seconds());
    cable_replug(cable, settings->ctl.serial, settings->baud, clock_seconds());
}

// A process of its own, so that the line is kept up while the output waits for a reader.
static _Noreturn void carry(struct cable *cable, int socket, const struct settings *settings)
{
    signal(SIGINT, SIG_IGN); // the socket closes, and so the board hears of it
    fcntl(socket, F_SETFL, O_NONBLOCK);
    struct lane *lane = line_free_lane(&cable->line);
    lane_dial(lane, socket, &(struct frame){.kind = FRAME_OPEN_CONTROL});
    while (lane->connected && !lane->ended)
        turn(cable, settings);
    cable_close(cable);
    _Exit(EXIT_SUCCESS);
}

// Each command has a session of its own, and between them the line is a console again.
static bool call_on_line(struct control *control, struct span line, struct error *error)
{
    const struct settings *settings = control->settings;
    static struct cable cable;
    cable_open(&cable, SIDE_BRIDGE);
    cable.tty = tty_open(settings->ctl.serial, settings->baud, error);
    if (cable.tty < 0)
        return false;
    double end = clock_seconds() + GREETING_SECONDS;
    while (!line_has_session(&cable.line) && !interrupted && clock_seconds() < end)
        turn(&cable, settings);
    int ends[2];
    pid_t carrier = -1;
    if (line_has_session(&cable.line) && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0)
        carrier = fork();
    if (carrier == 0) {
        close(ends[0]);
        carry(&cable, ends[1], settings);
    }
    if (carrier < 0) {
        cable_close(&cable);
        return FAIL(error, NO_BOARD_FORMAT, settings->ctl.serial, settings->baud);
    }
    close(cable.tty);
    close(ends[1]);
    bool done = client_exchange(ends[0], CONSOLE_ROUTE, line, on_event, control, error);
    while (waitpid(carrier, NULL, 0) < 0 && errno == EINTR)
        continue;
    return done;
}

// Leaves the error empty if the command has shown it.
static bool call(struct control *control, struct span line, struct error *error)
{
    control->failed = false;
    interrupted = false;
    bool done =
        (*control->settings->ctl.serial ? call_on_line : call_on_socket)(control, line, error);
    if (interrupted)
        show(stdout, span_of("\n"));
    if (interrupted || (done && control->failed))
        *error->text = '\0';
    return done && !control->failed;
}

static enum edit read_line(struct editor *editor, bool on_terminal)
{
    struct termios cooked, raw;
    if (on_terminal && tcgetattr(STDIN_FILENO, &cooked) == 0) {
        raw = cooked;
        cfmakeraw(&raw);
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
    char bytes[EDITOR_ECHO_BYTES_MAX], key;
    struct buffer echo = buffer_make(NULL, bytes, sizeof bytes);
    editor_begin(editor, CONSOLE_PROMPT, &echo);
    enum edit edit = EDIT_GOES_ON;
    for (;;) {
        fwrite(echo.bytes, 1, on_terminal ? echo.size : 0, stderr);
        if (edit != EDIT_GOES_ON)
            break;
        buffer_clear(&echo);
        if (read(STDIN_FILENO, &key, 1) == 1)
            edit = editor_take(editor, key, &echo);
        else // a script's last line may lack its end
            edit = editor->size && !on_terminal ? editor_take(editor, '\n', &echo) : EDIT_ENDED;
    }
    if (on_terminal)
        tcsetattr(STDIN_FILENO, TCSANOW, &cooked);
    return edit;
}

// A person goes on after a failure; a script stops there.
static bool converse(struct control *control, struct error *error)
{
    static struct editor editor;
    bool on_terminal = isatty(STDIN_FILENO);
    if (on_terminal) {
        sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt}, NULL);
        fputs("'help' lists the commands; Ctrl-D ends.\n", stderr);
    }
    for (enum edit edit; (edit = read_line(&editor, on_terminal)) != EDIT_ENDED;) {
        struct span line = editor_line(&editor);
        if (span_is(line, "exit") || span_is(line, "quit"))
            break;
        editor_remember(&editor);
        if (edit == EDIT_TOO_LONG)
            error_set(error, TOO_LONG_FORMAT, COMMAND_BYTES_MAX);
        else if (edit != EDIT_ENTERED || !line.size || call(control, line, error))
            continue;
        if (!on_terminal)
            return false;
        if (*error->text)
            log_line("%s", error->text);
    }
    return true;
}

// One byte too long, if it is too long.
static struct span join_words(const struct settings *settings)
{
    static char line[COMMAND_BYTES_MAX + 2];
    size_t size = 0;
    for (uint32_t i = 0; i < settings->word_count && size < sizeof line; i++)
        size += (size_t)snprintf(line + size, sizeof line - size, "%s%s", i ? " " : "",
                                 settings->words[i]);
    return span_of(line);
}

static bool check(const struct settings *settings, struct error *error)
{
    bool changes;
    return tty_check_baud(settings->baud, error) &&
           (!settings->word_count || task_check(join_words(settings), &changes, error));
}

static bool run(const struct settings *settings, struct error *error)
{
    struct arena arena = {0};
    struct control control = {.settings = settings, .json = json_reader_take(&arena)};
    bool done = settings->word_count ? call(&control, join_words(settings), error)
                                     : converse(&control, error);
    arena_free(&arena);
    return done;
}

const struct command ctl_command = {
    .name = "ctl",
    .summary = "run a command on the service's console, or open it",
    .operand = OPERAND_COMMAND,
    .groups = SETTINGS_ADDRESS | SETTINGS_CTL | SETTINGS_LINE,
    .check = check,
    .run = run,
};

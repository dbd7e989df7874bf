#include "runtime/front/task.h"

#include "runtime/text/utf8.h"

#include <errno.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#define ERROR_MARK "error: "

struct call {
    const struct command *command;
    char argument[COMMAND_BYTES_MAX + 1];
};

typedef bool command_run(struct task *task, struct desk *desk, const struct call *call, double now,
                         struct error *error);

struct command {
    const char *name;
    const char *argument; // in brackets if it may be left out
    bool changes;
    command_run *run;
    enum errand_kind errand;
    const char *help; // NULL for another spelling of the row above
};

static command_run run_help, run_status, run_ask, run_errand;

enum { READS = false, CHANGES = true };

// The first whose name opens the line is taken.
// clang-format off
static const struct command commands[] = {
    {"help",             "",           READS,   run_help,   0, "list the commands"},
    {"status",           "",           READS,   run_status, 0, "health, model, device and load"},
    {"log",              "[LINES]",    READS,   run_errand, ERRAND_LOG,
     "the flight recorder's latest lines"},
    {"faults",           "[LINES]",    READS,   run_errand, ERRAND_FAULTS,
     "what has gone wrong, in this boot and those before"},
    {"mem",              "",           READS,   run_errand, ERRAND_MEMORY,
     "the memory plan, and what is in use"},
    {"sensors",          "",           READS,   run_errand, ERRAND_SENSORS,
     "the GPU's heat, clock, voltage and power"},
    {"report",           "",           READS,   run_errand, ERRAND_REPORT,
     "all about this board, to paste into a bug report"},
    {"ask",              "TEXT",       READS,   run_ask,    0, "ask the model"},
    {"selftest",         "",           CHANGES, run_errand, ERRAND_SELFTEST,
     "check the board; requests wait meanwhile"},
    {"bench",            "",           CHANGES, run_errand, ERRAND_BENCH,
     "measure its rates; requests wait meanwhile"},
    {"tune",             "",           CHANGES, run_errand, ERRAND_TUNE,
     "find its fastest kernels; requests wait meanwhile"},
    {"config set",       "NAME VALUE", CHANGES, run_errand, ERRAND_CONFIG_SET,
     "change a setting, and load the model anew"},
    {"config rollback",  "",           CHANGES, run_errand, ERRAND_CONFIG_ROLL_BACK,
     "undo the latest change or switch"},
    {"config roll back", "",           CHANGES, run_errand, ERRAND_CONFIG_ROLL_BACK, NULL},
    {"config show",      "",           READS,   run_errand, ERRAND_CONFIG_SHOW, "the settings"},
    {"config",           "",           READS,   run_errand, ERRAND_CONFIG_SHOW, NULL},
    {"model switch",     "FILE",       CHANGES, run_errand, ERRAND_MODEL_SWITCH,
     "serve another model"},
    {"model list",       "",           READS,   run_errand, ERRAND_MODEL_LIST,
     "the models at hand"},
    {"model",            "",           READS,   run_errand, ERRAND_MODEL_LIST, NULL},
    {"restart",          "",           CHANGES, run_errand, ERRAND_RESTART,
     "start a new engine; answers under way go on"},
    {"reboot",           "",           CHANGES, run_errand, ERRAND_REBOOT,
     "reboot the machine, if the settings allow it"},
};
// clang-format on

// Reading a line

static struct span trimmed(struct span text)
{
    while (text.size && strchr(" \t\r\n", text.bytes[0]) && text.bytes[0])
        text = span_from(text, 1);
    while (span_ends(text, " ") || span_ends(text, "\n") || span_ends(text, "\r"))
        text.size--;
    return text;
}

// Takes the words of `name` off the front of the line, in any letter case.
static bool take_name(struct span *line, struct span name)
{
    struct span rest = *line;
    while (name.size) {
        size_t size = span_find(name, " ");
        if (span_find(rest, " ") != size || strncasecmp(rest.bytes, name.bytes, size) != 0)
            return false;
        rest = trimmed(span_from(rest, size));
        name = trimmed(span_from(name, size));
    }
    *line = rest;
    return true;
}

static bool is_plain_text(struct span text)
{
    while (text.size) {
        struct utf8_character next = utf8_first(text);
        if (next.state != UTF8_WHOLE || utf8_is_control(next.code))
            return false;
        text = span_from(text, next.size);
    }
    return true;
}

static bool read_call(struct call *call, struct span line, struct error *error)
{
    line = trimmed(line);
    if (line.size > COMMAND_BYTES_MAX)
        return FAIL(error, TOO_LONG_FORMAT, COMMAND_BYTES_MAX);
    if (!is_plain_text(line))
        return FAIL(error, "a command is one line of UTF-8, with no control characters");
    const struct command *command = commands;
    while (!take_name(&line, span_of(command->name)))
        if (++command == commands + COUNT_OF(commands))
            return FAIL(error, "no command is called '%.*s'; 'help' lists them",
                        (int)LESSER(span_find(line, " "), 32), line.bytes);
    if (line.size && !*command->argument)
        return FAIL(error, "'%s' cannot be followed by '%.*s'; see 'help'", command->name,
                    (int)LESSER(line.size, 32), line.bytes);
    if (!line.size && *command->argument && *command->argument != '[')
        return FAIL(error, "'%s' needs more: %s %s", command->name, command->name,
                    command->argument);
    call->command = command;
    snprintf(call->argument, sizeof call->argument, "%.*s", (int)line.size, line.bytes);
    return true;
}

bool task_check(struct span line, bool *changes, struct error *error)
{
    struct call call;
    if (!read_call(&call, line, error))
        return false;
    *changes = call.command->changes;
    return true;
}

// The commands

static bool run_help(struct task *task, struct desk *desk, const struct call *call, double now,
                     struct error *error)
{
    (void)desk, (void)call, (void)now, (void)error;
    for (const struct command *each = commands; each < commands + COUNT_OF(commands); each++)
        if (each->help)
            buffer_print(&task->text, "%s %-*s %c %s\n", each->name, 22 - (int)strlen(each->name),
                         each->argument, each->changes ? '*' : ' ', each->help);
    buffer_put(&task->text, "* changes things. Ctrl-C stops a command.\n");
    return true;
}

static bool run_status(struct task *task, struct desk *desk, const struct call *call, double now,
                       struct error *error)
{
    (void)call, (void)now, (void)error;
    const struct jobs *jobs = desk->jobs;
    const struct status *status = &jobs->status;
    struct buffer *text = &task->text;
    buffer_print(text, "health      %s\n", health_name(jobs_health(jobs)));
    if (desk->served->tokenizer)
        buffer_print(text, "model       %s\n", desk->served->name);
    else
        buffer_print(text, "model       none: %s\n", desk->served->lack.text);
    if (desk->served->tokenizer && *status->fault.text)
        buffer_print(text, "last fault  %s\n", status->fault.text);
    if (status->offer.slots)
        buffer_print(text, "device      %s\ncontext     %u tokens in a request\n",
                     status->offer.device, status->offer.context);
    if (status->engine_pid)
        buffer_print(text, "engine      process %d\n", status->engine_pid);
    uint32_t running = 0, waiting = 0;
    for (const struct job *job = jobs->all; job < jobs->all + JOBS_MAX; job++) {
        running += job->state == JOB_RUNNING;
        waiting += job->state == JOB_WAITING;
    }
    buffer_print(text, "recoveries  %u\nrequests    %u in %u slots, %u waiting\n",
                 status->recoveries, running, status->offer.slots, waiting);
    if (*desk->settings->serial)
        buffer_print(text, "serial      %s, at %u baud on %s\n", desk->serial_state,
                     desk->settings->baud, desk->settings->serial);
    return true;
}

static bool run_ask(struct task *task, struct desk *desk, const struct call *call, double now,
                    struct error *error)
{
    struct message question = {.role = ROLE_USER, .content = span_of(call->argument)};
    struct request request = {.kind = PROMPT_CHAT, .chat = {&question, 1, .think = CHOICE_NO}};
    struct refusal refusal;
    request.sampling = served_sampling(desk->served, &request);
    if (served_has_model(desk->served, &refusal) &&
        served_tokenize(desk->served, &request, &refusal))
        task->job = jobs_add(desk->jobs, &request, now, &refusal);
    return task->job || FAIL(error, "%s", refusal.why.text);
}

static bool run_errand(struct task *task, struct desk *desk, const struct call *call, double now,
                       struct error *error)
{
    (void)now;
    task->pipe = link_ask(desk->link, call->command->errand, call->argument);
    return task->pipe >= 0 || FAIL(error, "cannot reach the watch process: %s", strerror(errno));
}

// A task

static void fail(struct task *task, const char *why)
{
    buffer_print(&task->text, "%s" ERROR_MARK "%s\n", wrap_is_mid_line(&task->wrap) ? "\n" : "",
                 why);
}

void task_begin(struct task *task, struct desk *desk, struct span line, bool may_change,
                const char *newline, double now)
{
    *task = (struct task){.under_way = true, .pipe = -1, .wrap.newline = newline};
    task->text = buffer_make(NULL, task->text_bytes, sizeof task->text_bytes);
    struct call call;
    struct error error;
    bool begun = read_call(&call, line, &error) &&
                 (may_change || !call.command->changes ||
                  FAIL(&error,
                       "'%s' changes things, so it needs the control socket, which is for "
                       "the service's own user and root",
                       call.command->name)) &&
                 call.command->run(task, desk, &call, now, &error);
    if (!begun)
        fail(task, error.text);
}

static void close_pipe(struct task *task)
{
    if (task->pipe >= 0)
        close(task->pipe);
    task->pipe = -1;
}

// Returns false if no more has come yet.
static bool read_errand(struct task *task)
{
    struct buffer *text = &task->text;
    ssize_t size = read(task->pipe, text->bytes + text->size, text->capacity - text->size);
    if (size < 0 && errno == EAGAIN)
        return false;
    if (size > 0)
        text->size += (size_t)size;
    else
        close_pipe(task);
    return true;
}

// Returns true once all of it is written. It bypasses `text`, where it could pass for an error.
static bool write_answer(struct task *task, struct buffer *out)
{
    const struct job *job = task->job;
    struct span answer = answer_content(&job->answer);
    if (task->answered == SIZE_MAX)
        return true;
    task->answered += wrap_add(&task->wrap, out, span_from(answer, task->answered));
    if (task->answered < answer.size || job->state != JOB_ENDED)
        return false;
    task->answered = SIZE_MAX;
    if (job->refusal.status)
        fail(task, job->refusal.why.text);
    else if (job->finish == FINISH_LENGTH)
        buffer_put(&task->text, " [cut short by max-tokens or the context]\n");
    return true;
}

bool task_write(struct task *task, struct buffer *out)
{
    if (task->job && !write_answer(task, out))
        return false;
    struct buffer *text = &task->text;
    while (text->size || task->pipe >= 0) {
        struct span line = buffer_span(text);
        size_t end = span_find(line, "\n");
        if (end == line.size && task->pipe >= 0 && text->size < text->capacity) {
            if (!read_errand(task))
                return false;
            continue;
        }
        line.size = LESSER(end + 1, line.size);
        if (!task->failed && !wrap_is_mid_line(&task->wrap) && span_starts(line, ERROR_MARK)) {
            if (out->size)
                return false;
            task->failed = true;
        }
        size_t taken = wrap_add(&task->wrap, out, line);
        buffer_drop(text, taken);
        if (taken < line.size)
            return false;
    }
    return !wrap_is_mid_line(&task->wrap) || wrap_add(&task->wrap, out, span_of("\n"));
}

void task_end(struct task *task, struct desk *desk)
{
    if (!task->under_way)
        return;
    close_pipe(task);
    if (task->job)
        jobs_remove(desk->jobs, task->job);
    task->under_way = false;
}

struct pollfd task_interest(const struct task *task)
{
    return (struct pollfd){task->under_way ? task->pipe : -1, POLLIN, 0};
}

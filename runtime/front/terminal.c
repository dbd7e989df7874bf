#include "runtime/front/terminal.h"

#include "runtime/base/random.h"

#include <stdio.h>

#define INTERRUPT "\x03"

void terminal_leave(struct terminal *terminal, struct desk *desk)
{
    task_end(&terminal->task, desk);
    terminal->typed = buffer_make(NULL, terminal->typed_bytes, sizeof terminal->typed_bytes);
    *terminal->awaited = '\0';
}

void terminal_greet(struct terminal *terminal, struct desk *desk, struct buffer *screen)
{
    terminal_leave(terminal, desk);
    buffer_put(screen, "\r\nThis is Trivet's console. 'help' lists the commands.\r\n");
    editor_begin(&terminal->editor, CONSOLE_PROMPT, screen);
}

static void confirm(struct terminal *terminal, struct desk *desk, bool entered,
                    struct buffer *screen, double now)
{
    if (entered && span_is(editor_line(&terminal->editor), terminal->awaited))
        task_begin(&terminal->task, desk, span_of(terminal->pending), true, "\r\n", now);
    else
        buffer_put(screen, "Nothing was changed.\r\n");
    *terminal->awaited = '\0';
}

static void enter(struct terminal *terminal, struct desk *desk, struct buffer *screen, double now)
{
    struct span line = editor_line(&terminal->editor);
    bool changes = false;
    struct error unused;
    editor_remember(&terminal->editor);
    if (task_check(line, &changes, &unused) && changes) {
        snprintf(terminal->pending, sizeof terminal->pending, "%.*s", (int)line.size, line.bytes);
        snprintf(terminal->awaited, sizeof terminal->awaited, "%u",
                 (unsigned)(100000 + random_bits() % 900000));
        buffer_print(screen, "This changes things. To confirm, type %s and Enter.\r\n",
                     terminal->awaited);
    } else if (line.size) {
        task_begin(&terminal->task, desk, line, false, "\r\n", now);
    }
}

static void take_key(struct terminal *terminal, struct desk *desk, char key, struct buffer *screen,
                     double now)
{
    enum edit edit = editor_take(&terminal->editor, key, screen);
    if (edit == EDIT_GOES_ON)
        return;
    if (*terminal->awaited)
        confirm(terminal, desk, edit == EDIT_ENTERED, screen, now);
    else if (edit == EDIT_ENTERED)
        enter(terminal, desk, screen, now);
    else if (edit == EDIT_TOO_LONG)
        buffer_print(screen, "error: " TOO_LONG_FORMAT "\r\n", COMMAND_BYTES_MAX);
    if (!terminal->task.under_way)
        editor_begin(&terminal->editor, *terminal->awaited ? "confirm> " : CONSOLE_PROMPT, screen);
}

// Ctrl-C stops a command and drops what was typed behind it. So does more than there is room for,
// since a line with a piece missing must not run.
static void type_ahead(struct terminal *terminal, struct desk *desk, struct span typed,
                       struct buffer *screen)
{
    struct buffer *ahead = &terminal->typed;
    if (typed.size > ahead->capacity - ahead->size) {
        buffer_clear(ahead);
        buffer_put(ahead, INTERRUPT);
    }
    buffer_add(ahead, typed);
    size_t interrupt = span_find(buffer_span(ahead), INTERRUPT);
    if (terminal->task.under_way && span_holds(typed, INTERRUPT) && interrupt < ahead->size) {
        task_end(&terminal->task, desk);
        buffer_drop(ahead, interrupt);
        buffer_clear(screen);
    }
}

bool terminal_advance(struct terminal *terminal, struct desk *desk, struct span typed,
                      struct buffer *screen, double now)
{
    type_ahead(terminal, desk, typed, screen);
    size_t taken = 0;
    while (screen->capacity - screen->size > 2 * EDITOR_ECHO_BYTES_MAX) {
        if (terminal->task.under_way) {
            size_t room = screen->capacity - screen->size - EDITOR_ECHO_BYTES_MAX;
            struct buffer piece = buffer_make(NULL, screen->bytes + screen->size, room);
            bool over = task_write(&terminal->task, &piece);
            screen->size += piece.size;
            if (over) {
                task_end(&terminal->task, desk);
                editor_begin(&terminal->editor, CONSOLE_PROMPT, screen);
            } else if (!piece.size) {
                break;
            }
        } else if (taken < terminal->typed.size) {
            take_key(terminal, desk, terminal->typed.bytes[taken++], screen, now);
        } else {
            break;
        }
    }
    buffer_drop(&terminal->typed, taken);
    return screen->capacity - screen->size <= 2 * EDITOR_ECHO_BYTES_MAX;
}

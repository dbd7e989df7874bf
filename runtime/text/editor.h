// Edits one line on any terminal: it draws with carriage returns and spaces alone, and scrolls a
// long line sideways. It knows nothing of where its bytes come from or go.
#pragma once

#include "runtime/base/limits.h"
#include "runtime/text/buffer.h"

enum {
    EDITOR_HISTORY = 16,
    EDITOR_ECHO_BYTES_MAX = 1024, // for one byte typed
};

// Zero is ready for editor_begin.
struct editor {
    const char *prompt;
    char text[COMMAND_BYTES_MAX + 1];
    size_t size, cursor, first_shown;
    bool too_long;

    enum { KEY_PLAIN, KEY_ESCAPE, KEY_SEQUENCE } key;
    char number;   // the first digit of that sequence
    char line_end; // the byte that has just ended a line, if the last one did
    size_t partial_size;
    char partial[4]; // of a character

    uint32_t remembered, recalled;
    char history[EDITOR_HISTORY][COMMAND_BYTES_MAX + 1];
};

enum edit {
    EDIT_GOES_ON,
    EDIT_ENTERED,  // editor_line has it
    EDIT_TOO_LONG, // entered, but some of it found no room
    EDIT_CANCELED, // Ctrl-C
    EDIT_ENDED,    // Ctrl-D on an empty line
};

// Shows the prompt for an empty line.
void editor_begin(struct editor *editor, const char *prompt, struct buffer *echo);

enum edit editor_take(struct editor *editor, char byte, struct buffer *echo);

// Well-formed UTF-8 with no control characters.
static inline struct span editor_line(const struct editor *editor)
{
    return (struct span){editor->text, editor->size};
}

// Keeps the line for the up arrow.
void editor_remember(struct editor *editor);

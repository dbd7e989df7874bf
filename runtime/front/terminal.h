// The console as a person meets it on the serial line.
//
// Nothing there has a checksum, and noise can spell anything. So a command that changes things runs
// only once a random number has been typed back, which takes someone who reads the screen.
#pragma once

#include "runtime/front/task.h"
#include "runtime/text/editor.h"

#define CONSOLE_PROMPT "trivet> "

// Zero is ready for terminal_greet.
struct terminal {
    struct editor editor;
    struct task task;
    char awaited[8]; // the number that lets `pending` run; empty if nothing waits
    char pending[COMMAND_BYTES_MAX + 1];
    struct buffer typed; // ahead of the editor
    char typed_bytes[8192];
};

// Forgets what was typed, and stops what it had started.
void terminal_leave(struct terminal *terminal, struct desk *desk);

// The same, and then shows a greeting and the prompt.
void terminal_greet(struct terminal *terminal, struct desk *desk, struct buffer *screen);

// Returns true if it has more to show once the screen is empty.
bool terminal_advance(struct terminal *terminal, struct desk *desk, struct span typed,
                      struct buffer *screen, double now);

// The console's commands, and one of them under way. None blocks: what reads a file or needs the
// device is an errand for watch, so the console answers while the GPU hangs.
#pragma once

#include "runtime/front/jobs.h"
#include "runtime/text/wrap.h"

#include <poll.h>

#define TOO_LONG_FORMAT "a command has at most %d bytes"

// What commands work with.
struct desk {
    const struct settings *settings;
    struct served *served;
    struct jobs *jobs;
    int link;
    const char *serial_state; // for `status`
};

// Zero is none.
struct task {
    bool under_way;
    bool failed; // what it writes from here on is the error
    int pipe;    // of its errand, or -1
    struct job *job;
    size_t answered; // bytes of that job's answer
    struct buffer text;
    struct wrap wrap;
    char text_bytes[4096];
};

// Whether the line names a command, with fit arguments; and whether that changes anything.
bool task_check(struct span line, bool *changes, struct error *error);

// Whatever goes wrong becomes the task's output.
void task_begin(struct task *task, struct desk *desk, struct span line, bool may_change,
                const char *newline, double now);

// Writes what there is of its output, and `out` has room for: the error apart from the rest.
// Returns true once that is all.
bool task_write(struct task *task, struct buffer *out);

// At any time.
void task_end(struct task *task, struct desk *desk);

// For while its output is wanted.
struct pollfd task_interest(const struct task *task);

// Lines for the owner, on standard error.
#pragma once

#include "runtime/base/common.h"

// Control characters become '?', so text from a file or a client cannot drive the terminal.
void log_line(const char *format, ...) PRINTF_LIKE(1);
void log_mask_controls(char *text);

// Whether standard error would take a line without blocking.
bool log_has_room(void);

// From here on lines go to `sink`, and progress is left out when it would block.
void log_divert(void (*sink)(const char *line));

// A long job's progress: redrawn in place on a terminal, else a line every few seconds. A job
// that ends quickly prints nothing.
struct progress {
    const char *job;
    uint64_t total, done;
    double shown_at;
    bool shown;
};

struct progress progress_begin(const char *job, uint64_t total);
void progress_advance(struct progress *progress, uint64_t amount);

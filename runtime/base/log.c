#include "runtime/base/log.h"

#include "runtime/base/clock.h"
#include "runtime/base/pulse.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static void (*diverted)(const char *line);

void log_mask_controls(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (*at < 0x20 || *at == 0x7f)
            *at = '?';
        else if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) // C1 controls, as UTF-8
            at[0] = at[1] = '?';
    }
}

void log_line(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_mask_controls(text);
    if (diverted)
        diverted(text);
    else
        fprintf(stderr, "trivet: %s\n", text);
}

bool log_has_room(void)
{
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0;
}

void log_divert(void (*sink)(const char *line))
{
    diverted = sink;
}

struct progress progress_begin(const char *job, uint64_t total)
{
    return (struct progress){.job = job, .total = total, .shown_at = clock_seconds()};
}

void progress_advance(struct progress *progress, uint64_t amount)
{
    pulse_beat();
    progress->done += amount;
    bool finished = progress->done >= progress->total, terminal = isatty(STDERR_FILENO);
    double now = clock_seconds();
    if (finished ? !progress->shown : now - progress->shown_at < (terminal ? 0.2 : 2.0))
        return;
    if (diverted && !log_has_room())
        return;
    progress->shown = !finished;
    progress->shown_at = now;
    unsigned percent = finished ? 100 : (unsigned)(100 * progress->done / progress->total);
    fprintf(stderr, "trivet: %s %u%%%c", progress->job, percent,
            terminal && !finished ? '\r' : '\n');
}

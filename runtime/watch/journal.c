// What watch writes to the log and the flight recorder, and what it learns there of earlier boots.
#include "board/sysfs.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/watch/state.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

static const double VITALS_SECONDS = 60;

// A reboot after this much service is no sign of a boot loop.
static const double LONG_SERVICE_SECONDS = 600;

__attribute__((format(printf, 4, 0))) static void write_down(struct watch *watch,
                                                             enum entry_kind kind, bool log,
                                                             const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    recorder_add(&watch->recorder, kind, text);
    if (log && log_has_room())
        log_line("%s", text);
}

void journal_note(struct watch *watch, enum entry_kind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_down(watch, kind, true, format, arguments);
    va_end(arguments);
}

void journal_record(struct watch *watch, enum entry_kind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_down(watch, kind, false, format, arguments);
    va_end(arguments);
}

static uint64_t this_boot(const char *root)
{
    char id[64] = "";
    struct error unknown; // then all starts look like one boot, and none counts as failed
    sysfs_read(root, "proc/sys/kernel/random/boot_id", id, sizeof id, &unknown);
    return XXH3_64bits(id, strlen(id));
}

static void tell_of_last_run(struct watch *watch, const struct mark *last)
{
    const struct mark *mark = &watch->recorder.mark;
    if (last->state == RUN_STOPPED)
        journal_record(watch, ENTRY_EVENT, "the last run was stopped in good order");
    else if (last->boot == mark->boot)
        journal_record(watch, ENTRY_FAULT, "the last run was killed");
    else
        journal_note(watch, ENTRY_FAULT, "the last boot ended %s; failed boots in a row: %u",
                     last->state == RUN_REBOOTED     ? "by our own reboot"
                     : watch->keepers.watchdog_fired ? "by the hardware watchdog"
                                                     : "without warning: a power cut or a freeze",
                     mark->failed_boots);
}

// A boot counts as failed until it has shown otherwise, since a freeze leaves no time to say so.
void journal_open(struct watch *watch, struct arena *arena)
{
    const struct settings *settings = &watch->inheritance.settings;
    struct recorder *recorder = &watch->recorder;
    recorder_open(recorder, arena, settings->state_dir, &watch->warning);
    struct mark last = recorder->mark;
    uint64_t boot = this_boot(settings->system_root);
    uint8_t failed = last.boot == boot ? LESSER(last.failed_boots, last.failed_boots_next)
                                       : last.failed_boots_next;
    recorder->mark = (struct mark){.boot = boot,
                                   .failed_boots = failed,
                                   .failed_boots_next = (uint8_t)LESSER(failed + 1, UINT8_MAX)};
    if (recorder->last)
        tell_of_last_run(watch, &last);
    journal_record(watch, ENTRY_EVENT, "starting");
    watch->vitals.since = clock_seconds();
}

static void record_vitals(struct watch *watch, double now)
{
    const struct vitals *vitals = &watch->vitals;
    char heat[32] = "";
    if (vitals->celsius)
        snprintf(heat, sizeof heat, "; up to %u C", vitals->celsius);
    if (vitals->steps)
        journal_record(watch, ENTRY_VITALS,
                       "%u tokens in %u steps and %.0f s; longest step %u ms%s", vitals->tokens,
                       vitals->steps, now - vitals->since, vitals->longest_step_milliseconds, heat);
    watch->vitals = (struct vitals){.since = now};
}

void journal_tend(struct watch *watch, double now)
{
    const struct child *engine = &watch->children[ROLE_ENGINE];
    if (watch->front_seen && *watch->warning.text) {
        journal_note(watch, ENTRY_FAULT, "warning: %s", watch->warning.text);
        *watch->warning.text = '\0';
    }
    if (now - watch->vitals.since >= VITALS_SECONDS || engine->state != UP)
        record_vitals(watch, now);
    if (engine->state == UP && now >= watch->steady_at && watch->recorder.mark.state == RUN_LIVE) {
        watch->steady_at = INFINITY;
        watch->recorder.mark.failed_boots_next = 0;
        journal_record(watch, ENTRY_EVENT, "serving steadily");
    }
}

bool journal_served_long(const struct watch *watch)
{
    return watch->first_served_at > 0 &&
           clock_seconds() - watch->first_served_at > LONG_SERVICE_SECONDS;
}

void journal_close(struct watch *watch, enum run_state state)
{
    struct mark *mark = &watch->recorder.mark;
    record_vitals(watch, clock_seconds());
    mark->state = (uint8_t)state;
    if (state == RUN_STOPPED || watch->asked_to_reboot)
        mark->failed_boots_next = 0;
    else
        mark->failed_boots_next = journal_served_long(watch) ? 1 : mark->failed_boots + 1;
    journal_record(watch, ENTRY_EVENT, state == RUN_STOPPED ? "stopped" : "rebooting now");
}

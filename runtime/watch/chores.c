// Short jobs in disposable processes: saving the recorder, gathering evidence, and errands. One
// that cannot be killed keeps its place, so they never pile up.
#include "runtime/base/clock.h"
#include "runtime/watch/evidence.h"
#include "runtime/watch/state.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// Seconds.
static const double CHORE_DEADLINE = 60, BETWEEN_CHORES = 0.5, AFTER_FAILED_SAVE = 10;

bool chores_begin(struct watch *watch, struct chore *chore, const char *name)
{
    double now = clock_seconds();
    chore->deadline = now + CHORE_DEADLINE;
    chore->not_before = now + BETWEEN_CHORES;
    return process_fork(watch, &chore->process, name);
}

static bool wants_saving(const struct watch *watch)
{
    return watch->recorder.file >= 0 && watch->recorder.saved < watch->recorder.last;
}

static _Noreturn void save(const struct watch *watch)
{
    int cause = recorder_save(&watch->recorder) ? 0 : errno;
    if (watch->recorder.mark.state == RUN_REBOOTED)
        sync();
    _Exit(cause);
}

static void end_saving(struct watch *watch, struct chore *scribe, int status)
{
    if (status == 0)
        watch->recorder.saved = watch->saving;
    else
        scribe->not_before = clock_seconds() + AFTER_FAILED_SAVE;
    if (status != 0 && !watch->recorder_ails)
        journal_note(watch, ENTRY_FAULT, "warning: cannot save the flight recorder in %s: %s",
                     watch->inheritance.settings.state_dir,
                     WIFEXITED(status) ? strerror(WEXITSTATUS(status))
                                       : "the disk does not answer");
    watch->recorder_ails = status != 0;
}

static void tend(struct watch *watch, struct chore *chore, double now)
{
    int status, unwanted;
    bool died = process_reap(&chore->process, &status);
    struct report report;
    while (chore->process.link >= 0 && link_read_report(chore->process.link, &report, &unwanted)) {
        if (report.kind == REPORT_KERNEL || report.kind == REPORT_DUMP)
            recorder_add(&watch->recorder, report.kind == REPORT_DUMP ? ENTRY_DUMP : ENTRY_KERNEL,
                         report.text);
        else
            asking_hear(watch, &chore->asking, &report);
    }
    if (died || (chore->process.pid && now >= chore->deadline)) {
        process_kill(&chore->process);
        process_hang_up(&chore->process);
        asking_end(&chore->asking, died ? "it was cut short" : "it took too long");
    }
    if (died && chore == &watch->chores[CHORE_SCRIBE])
        end_saving(watch, chore, status);
}

static bool is_free(const struct watch *watch, const struct chore *chore, double now)
{
    bool last_chance = watch->recorder.mark.state != RUN_LIVE && !watch->recorder_ails;
    return !chore->process.pid && (now >= chore->not_before || last_chance);
}

void chores_tend(struct watch *watch, double now)
{
    for (struct chore *chore = watch->chores; chore < watch->chores + CHORE_COUNT; chore++)
        tend(watch, chore, now);

    struct chore *witness = &watch->chores[CHORE_EVIDENCE], *scribe = &watch->chores[CHORE_SCRIBE];
    if (watch->wants_evidence && is_free(watch, witness, now)) {
        watch->wants_evidence = false;
        if (chores_begin(watch, witness, "evidence")) {
            evidence_gather(watch->inheritance.settings.system_root, watch->kernel_log,
                            witness->process.link);
            _Exit(EXIT_SUCCESS);
        }
    }
    if (wants_saving(watch) && is_free(watch, scribe, now)) {
        watch->saving = watch->recorder.last;
        if (chores_begin(watch, scribe, "scribe"))
            save(watch);
    }

    // An errand that holds the device ends with its asker.
    struct child *engine = &watch->children[ROLE_ENGINE];
    if (engine->state == STUCK)
        asking_end(&watch->loan, "the engine will not die, and holds the device");
    else if (engine->state == LENT && poll(&(struct pollfd){watch->loan.output, 0, 0}, 1, 0) > 0)
        lives_happen(watch, engine, ON_STOP);
}

bool chores_are_done(const struct watch *watch)
{
    for (size_t i = CHORE_ERRANDS; i < CHORE_COUNT; i++)
        if (watch->chores[i].process.pid && watch->errands[watch->chores[i].asking.kind].is_unseen)
            return false;
    return !watch->wants_evidence && !watch->chores[CHORE_EVIDENCE].process.pid &&
           !watch->chores[CHORE_SCRIBE].process.pid &&
           (!wants_saving(watch) || watch->recorder_ails);
}

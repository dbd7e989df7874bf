// Short jobs in disposable processes: saving the recorder, gathering evidence, and errands. One
// that cannot be killed keeps its place, so they never pile up.
#include "runtime/base/clock.h"
#include "runtime/watch/evidence.h"
#include "runtime/watch/state.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// Seconds.
static const double CHORE_DEADLINE = 60, BETWEEN_CHORES = 0.5, AFTER_FAILED_SAVE = 10;

// Returns true in the new process.
static bool begin(struct watch *watch, struct chore *chore, const char *name)
{
    double now = clock_seconds();
    chore->deadline = now + CHORE_DEADLINE;
    chore->not_before = now + BETWEEN_CHORES;
    return process_fork(watch, &chore->process, name);
}

// Errands

static void answer(int output, const char *opening, const char *text)
{
    char line[256];
    int length = snprintf(line, sizeof line, "%s%.200s\n", opening, text);
    if (poll(&(struct pollfd){output, POLLOUT, 0}, 1, 0) > 0)
        length = (int)write(output, line, (size_t)length);
    (void)length; // the asker may have gone
}

void chores_end_errand(struct asking *asking, const char *why)
{
    if (asking->output < 0)
        return;
    if (!asking->finished)
        answer(asking->output, "error: ", why);
    close(asking->output);
    asking->output = -1;
}

_Noreturn void chores_run_errand(struct watch *watch, const struct asking *asking, int link)
{
    const struct errand *errand = &watch->errands[asking->kind];
    const struct inheritance *inheritance = &watch->inheritance;
    dup2(asking->output, STDOUT_FILENO);
    dup2(asking->output, STDERR_FILENO);
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGPIPE, SIG_DFL);
    if (errand->is_unseen)
        child_log_to(link);
    struct report report = {.kind = REPORT_SETTINGS};
    report.settings = errand->needs_device ? child_settings(inheritance, watch->ladder.rung)
                                           : inheritance->settings;
    struct errand_call call = {&report.settings, asking->argument,
                               &watch->status,   inheritance->served ? &inheritance->plan : NULL,
                               &watch->recorder, &inheritance->device};
    struct error error;
    if (!errand->run(&call, &error))
        printf("error: %s\n", error.text);
    else if (errand->changes_settings)
        link_report(link, &report);
    fflush(stdout);
    link_ready(link, NULL);
    _Exit(EXIT_SUCCESS);
}

static void reload_with(struct watch *watch, const struct settings *settings)
{
    const struct settings *present = &watch->inheritance.settings;
    struct settings *next = &watch->other_settings;
    *next = *settings;
    memcpy(next->socket, present->socket, sizeof next->socket);
    memcpy(next->state_dir, present->state_dir, sizeof next->state_dir);
    goals_set(watch, GOAL_RELOAD, ENDING_DRAIN);
}

void chores_hear_errand(struct watch *watch, struct asking *asking, const struct report *report)
{
    asking->finished |= report->kind == REPORT_READY;
    if (report->kind == REPORT_NOTE)
        journal_note(watch, ENTRY_EVENT, "%s", report->text);
    if (report->kind == REPORT_SETTINGS)
        reload_with(watch, &report->settings);
}

static void restart(struct watch *watch, int output)
{
    struct child *engine = &watch->children[ROLE_ENGINE];
    journal_note(watch, ENTRY_EVENT, "restarting, as asked");
    answer(output, "", "restarting the engine");
    if (!watch->inheritance.served) { // the front too may lack its model
        reload_with(watch, &watch->inheritance.settings);
        return;
    }
    lives_happen(watch, engine, ON_STOP);
    watch->ladder = (struct ladder){0};
    engine->back_off = 0;
    lives_tell(watch);
}

// This and the next return why they cannot, or NULL.
static const char *reboot_machine(struct watch *watch, int output)
{
    if (!watch->may_reboot)
        return "this service may not reboot the machine: that takes --reboot on, and root";
    journal_note(watch, ENTRY_EVENT, "rebooting, as asked");
    answer(output, "", "rebooting");
    watch->asked_to_reboot = true;
    goals_set(watch, GOAL_REBOOT, ENDING_REBOOT);
    return NULL;
}

static const char *hand_out(struct watch *watch, const struct asking *asking)
{
    const struct errand *errand = &watch->errands[asking->kind];
    if (!errand->run)
        return "this build cannot do that";
    if (errand->needs_device && !*watch->inheritance.settings.model)
        return "there is no model; 'model switch' chooses one";
    if (errand->needs_device) {
        if (watch->loan.output >= 0)
            return "the device is in use by another command; try again when that has ended";
        journal_note(watch, ENTRY_EVENT, "stopping the engine for a command that needs its device");
        lives_happen(watch, &watch->children[ROLE_ENGINE], ON_STOP);
        watch->loan = *asking;
        return NULL;
    }
    for (struct chore *chore = watch->chores + CHORE_ERRANDS; chore < watch->chores + CHORE_COUNT;
         chore++) {
        if (chore->process.pid)
            continue;
        chore->asking = *asking;
        if (begin(watch, chore, "errand"))
            chores_run_errand(watch, &chore->asking, chore->process.link);
        if (!chore->process.pid)
            chores_end_errand(&chore->asking, "cannot start a process");
        if (errand->is_unseen)
            chore->deadline = INFINITY;
        return NULL;
    }
    return "too many commands are under way; try again shortly";
}

void chores_store_changes(struct watch *watch)
{
    if (watch->inheritance.settings.changes_are_new)
        hand_out(watch, &(struct asking){.output = -1, .kind = ERRAND_CONFIG_STORE});
}

void chores_take_errand(struct watch *watch, const struct report *report, int output)
{
    struct asking asking = {.output = output, .kind = report->errand};
    memcpy(asking.argument, report->text, sizeof asking.argument);
    const char *refusal = NULL;
    if (report->kind != REPORT_ASK || (unsigned)asking.kind >= ERRAND_COUNT)
        refusal = "there is no such command";
    else if (watch->goal != GOAL_SERVE)
        refusal = "the service is stopping";
    else if (asking.kind == ERRAND_REBOOT)
        refusal = reboot_machine(watch, output);
    else if (watch->children[ROLE_ENGINE].state == STUCK &&
             (asking.kind == ERRAND_RESTART || watch->errands[asking.kind].needs_device))
        refusal = "the old engine will not die, and holds the device; only a reboot can help";
    else if (asking.kind == ERRAND_RESTART)
        restart(watch, output);
    else if (!(refusal = hand_out(watch, &asking)))
        return;
    asking.finished = !refusal;
    chores_end_errand(&asking, refusal);
}

// The recorder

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
            chores_hear_errand(watch, &chore->asking, &report);
    }
    if (died || (chore->process.pid && now >= chore->deadline)) {
        process_kill(&chore->process);
        process_hang_up(&chore->process);
        chores_end_errand(&chore->asking, died ? "it was cut short" : "it took too long");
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
        if (begin(watch, witness, "evidence")) {
            evidence_gather(watch->inheritance.settings.system_root, watch->kernel_log,
                            witness->process.link);
            _Exit(EXIT_SUCCESS);
        }
    }
    if (wants_saving(watch) && is_free(watch, scribe, now)) {
        watch->saving = watch->recorder.last;
        if (begin(watch, scribe, "scribe"))
            save(watch);
    }

    // An errand that holds the device ends with its asker.
    struct child *engine = &watch->children[ROLE_ENGINE];
    if (engine->state == STUCK)
        chores_end_errand(&watch->loan, "the engine will not die, and holds the device");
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

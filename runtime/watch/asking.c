// Watch's side of an errand: who does it, and what follows from it.
#include "runtime/watch/state.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void answer(int output, const char *opening, const char *text)
{
    char line[256];
    int length = snprintf(line, sizeof line, "%s%.200s\n", opening, text);
    if (poll(&(struct pollfd){output, POLLOUT, 0}, 1, 0) > 0)
        length = (int)write(output, line, (size_t)length);
    (void)length; // the asker may have gone
}

void asking_end(struct asking *asking, const char *why)
{
    if (asking->output < 0)
        return;
    if (!asking->finished)
        answer(asking->output, "error: ", why);
    close(asking->output);
    asking->output = -1;
}

_Noreturn void asking_run(struct watch *watch, const struct asking *asking, int link)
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

void asking_hear(struct watch *watch, struct asking *asking, const struct report *report)
{
    asking->finished |= report->kind == REPORT_READY;
    if (report->kind == REPORT_NOTE)
        journal_note(watch, ENTRY_EVENT, "%s", report->text);
    if (report->kind == REPORT_SETTINGS)
        reload_with(watch, &report->settings);
}

static void finish(struct asking *asking, const char *text)
{
    answer(asking->output, "", text);
    asking->finished = true;
}

static void restart(struct watch *watch, struct asking *asking)
{
    struct child *engine = &watch->children[ROLE_ENGINE];
    journal_note(watch, ENTRY_EVENT, "restarting, as asked");
    finish(asking, "restarting the engine");
    // The front too may lack its model, or hold that of a file which has been replaced.
    struct error changed;
    if (!watch->inheritance.served || !child_check_model(&watch->inheritance, &changed)) {
        reload_with(watch, &watch->inheritance.settings);
        return;
    }
    lives_happen(watch, engine, ON_STOP);
    watch->ladder = (struct ladder){0};
    engine->back_off = 0;
    lives_tell(watch);
}

// This and the next return why they cannot, or NULL.
static const char *reboot_machine(struct watch *watch, struct asking *asking)
{
    if (!watch->may_reboot)
        return "this service may not reboot the machine: that takes --reboot on, and root";
    journal_note(watch, ENTRY_EVENT, "rebooting, as asked");
    finish(asking, "rebooting");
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
        if (chores_begin(watch, chore, "errand"))
            asking_run(watch, &chore->asking, chore->process.link);
        if (!chore->process.pid)
            asking_end(&chore->asking, "cannot start a process");
        if (errand->is_unseen)
            chore->deadline = INFINITY;
        return NULL;
    }
    return "too many commands are under way; try again shortly";
}

void asking_store_changes(struct watch *watch)
{
    if (watch->inheritance.settings.changes_are_new)
        hand_out(watch, &(struct asking){.output = -1, .kind = ERRAND_CONFIG_STORE});
}

// Returns why it cannot, or NULL. An errand that is done on the spot is then `finished`.
static const char *take(struct watch *watch, struct asking *asking)
{
    if (watch->goal != GOAL_SERVE)
        return "the service is stopping";
    if (asking->kind == ERRAND_REBOOT)
        return reboot_machine(watch, asking);
    if (watch->children[ROLE_ENGINE].state == STUCK &&
        (asking->kind == ERRAND_RESTART || watch->errands[asking->kind].needs_device))
        return "the old engine will not die, and holds the device; only a reboot can help";
    if (asking->kind != ERRAND_RESTART)
        return hand_out(watch, asking);
    restart(watch, asking);
    return NULL;
}

void asking_take(struct watch *watch, const struct report *report, int output)
{
    struct asking asking = {.output = output, .kind = report->errand};
    memcpy(asking.argument, report->text, sizeof asking.argument);
    bool known = report->kind == REPORT_ASK && (unsigned)asking.kind < ERRAND_COUNT;
    const char *refusal = known ? take(watch, &asking) : "there is no such command";
    if (refusal || asking.finished)
        asking_end(&asking, refusal);
}

// The front and the engine are each a small state machine, and `transitions` is the whole of it.
#include "runtime/base/clock.h"
#include "runtime/watch/state.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// Seconds. The first restart is at once, and each that follows it in vain waits twice as long.
static const double BACK_OFF_LEAST = 0.1, BACK_OFF_MOST = 30;
static const double CLEAN_SLATE_AFTER = 10, GOOD_BOOT_AFTER = 60; // of serving
static const double GRACE = 5; // to end by itself, and then again to die of SIGKILL

// A driver's start, or a disk's, gives no sign of life for longer than a step does.
enum { LOADING_PATIENCE = 4 };

enum { REPORTS_PER_TURN = 256 };

static enum health health_of(const struct watch *watch)
{
    if (watch->status.ending)
        return HEALTH_STOPPING;
    if (watch->children[ROLE_ENGINE].state == UP)
        return watch->ladder.rung == RUNG_ENGINE ? HEALTH_OK : HEALTH_DEGRADED;
    if (watch->ladder.failed)
        return HEALTH_FAILED;
    return watch->inheritance.served ? HEALTH_RECOVERING : HEALTH_LOADING;
}

// A child that has let its link fill up is past saving.
static void tell(struct watch *watch, const struct child *child, enum cargo cargo, int descriptor)
{
    enum health health = health_of(watch);
    if (health != watch->status.health) {
        char text[32];
        snprintf(text, sizeof text, "STATUS=%s", health_name(health));
        keepers_notify(&watch->keepers, text);
    }
    const struct child *engine = &watch->children[ROLE_ENGINE];
    watch->status.health = health;
    watch->status.engine_pid = engine->state == LENT ? 0 : engine->process.pid;
    watch->status.cargo = cargo;
    if (child->state == UP && !link_write_status(child->process.link, &watch->status, descriptor))
        process_kill(&child->process);
}

void lives_tell(struct watch *watch)
{
    tell(watch, &watch->children[ROLE_FRONT], CARGO_NONE, -1);
}

static void introduce(struct watch *watch)
{
    int channel[ROLE_COUNT];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) != 0) {
        process_kill(&watch->children[ROLE_FRONT].process); // its return tries again
        return;
    }
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        tell(watch, &watch->children[role], CARGO_CHANNEL, channel[role]);
        close(channel[role]);
    }
}

// Transitions

static void start(struct watch *watch, struct child *child)
{
    struct inheritance *inheritance = &watch->inheritance;
    if (!inheritance->model_file.st_ino) // a missing one may have come
        stat(inheritance->settings.model, &inheritance->model_file);
    inheritance->listeners.handover.outlasts_model = goals_outlast_model(watch);
    bool lend = child->role == ROLE_ENGINE && watch->loan.output >= 0;
    child->state = lend ? LENT : LOADING;
    child->started_at = clock_seconds();
    child->ready_at = child->silence = 0;
    child->worked = child->bad_file = false;
    *child->cause.text = '\0';
    if (process_fork(watch, &child->process, lend ? "errand" : child_name(child->role))) {
        if (lend)
            asking_run(watch, &watch->loan, child->process.link);
        child_live(child->role, inheritance, watch->ladder.rung, child->process.link);
    }
    if (!child->process.pid)
        error_set(&child->cause, "cannot start a process: %s", strerror(errno));
}

static void welcome_engine(struct watch *watch, const struct child *engine)
{
    struct inheritance *inheritance = &watch->inheritance;
    const struct listeners *listeners = &inheritance->listeners;
    ladder_succeed(&watch->ladder, false);
    watch->steady_at = engine->ready_at + GOOD_BOOT_AFTER;
    if (watch->first_served_at == 0)
        watch->first_served_at = engine->ready_at;
    double seconds = engine->ready_at - engine->started_at;
    if (inheritance->served) {
        watch->status.recoveries++;
        journal_note(watch, ENTRY_EVENT, "the engine is back after a load of %.2f s, on %s",
                     seconds, watch->status.offer.device);
        return;
    }
    inheritance->served = true;
    inheritance->pool = inheritance->plan.context;
    watch->on_trial = false;
    asking_store_changes(watch);
    keepers_notify(&watch->keepers, "READY=1");
    journal_record(watch, ENTRY_EVENT, "loaded in %.2f s", seconds);
    journal_note(watch, ENTRY_EVENT, "ready on %s%s%s", listeners->service.path,
                 *listeners->tcp_address ? " and http://" : "", listeners->tcp_address);
}

static void welcome(struct watch *watch, struct child *child)
{
    child->state = UP;
    child->ready_at = clock_seconds();
    child->silence = 0;
    if (child->role == ROLE_ENGINE)
        welcome_engine(watch, child);
    else
        watch->front_seen = child->worked = true;
    if (watch->children[!child->role].state == UP)
        introduce(watch);
}

static void ask_to_end(struct watch *watch, struct child *child)
{
    (void)watch;
    process_hang_up(&child->process);
    child->state = STOPPING;
    child->timer = clock_seconds() + GRACE;
}

static void kill_now(struct watch *watch, struct child *child)
{
    if (child->state == LENT)
        asking_end(&watch->loan, "it was cut short");
    ask_to_end(watch, child);
    process_kill(&child->process);
    child->state = KILLED;
}

static void condemn(struct watch *watch, struct child *child)
{
    kill_now(watch, child);
    child->state = DYING;
    watch->wants_evidence |= child->role == ROLE_ENGINE && watch->inheritance.device.is_gpu;
}

static void rest(struct watch *watch, struct child *child)
{
    (void)watch;
    child->state = GONE;
}

static void give_up(struct watch *watch, struct child *child)
{
    journal_note(watch, ENTRY_FAULT,
                 "the %s (process %d) will not die; it may be stuck in the GPU's driver%s%s",
                 child_name(child->role), child->process.pid, *child->cause.text ? ", after: " : "",
                 child->cause.text);
    child->state = STUCK;
    if (child->role == ROLE_ENGINE)
        goals_climb(watch, TROUBLE_STUCK);
}

static void release(struct watch *watch, struct child *child)
{
    journal_note(watch, ENTRY_EVENT, "the stuck %s has died after all", child_name(child->role));
    if (child->role == ROLE_ENGINE)
        ladder_succeed(&watch->ladder, false);
    rest(watch, child);
}

static enum trouble trouble_of(const struct watch *watch, const struct child *engine)
{
    if (engine->ready_at > 0)
        return TROUBLE_LOSS;
    bool of_device = watch->inheritance.device.is_gpu || watch->ladder.rung == RUNG_CPU;
    return of_device && !engine->bad_file ? TROUBLE_START : TROUBLE_OTHER;
}

static void mourn(struct watch *watch, struct child *child)
{
    rest(watch, child);
    bool was_ready = child->ready_at > 0;
    if ((child->role == ROLE_FRONT && watch->status.ending) ||
        (!was_ready && goals_abandon_start(watch, &child->cause)))
        return;
    double now = clock_seconds();
    bool steady = was_ready && now - child->ready_at > CLEAN_SLATE_AFTER;
    if (steady || child->worked)
        child->back_off = steady ? 0 : fmin(child->back_off, BACK_OFF_LEAST);
    journal_note(watch, ENTRY_FAULT, "lost the %s: %s; next start in %.1f s",
                 child_name(child->role), child->cause.text, child->back_off);
    child->state = DOWN;
    child->timer = now + child->back_off;
    child->back_off = fmin(fmax(2 * child->back_off, BACK_OFF_LEAST), BACK_OFF_MOST);
    if (child->role == ROLE_FRONT)
        return;
    watch->status.fault = child->cause;
    if (steady)
        ladder_succeed(&watch->ladder, true);
    goals_climb(watch, trouble_of(watch, child));
    if (watch->status.ending > ENDING_DRAIN)
        rest(watch, child);
}

// LENT is an errand in the engine's place. No state starts a process before the last is reaped.
// clang-format off
static void (*const transitions[STATE_COUNT][HAPPENING_COUNT])(struct watch *, struct child *) = {
    //            ON_START ON_TIMER  ON_READY ON_FAULT  ON_DEATH ON_STOP
    [GONE]     = {start,   NULL,     NULL,    NULL,     NULL,    NULL},
    [DOWN]     = {NULL,    start,    NULL,    NULL,     NULL,    rest},
    [LOADING]  = {NULL,    NULL,     welcome, condemn,  NULL,    kill_now},
    [UP]       = {NULL,    NULL,     NULL,    condemn,  NULL,    ask_to_end},
    [LENT]     = {NULL,    NULL,     NULL,    kill_now, NULL,    kill_now},
    [DYING]    = {NULL,    give_up,  NULL,    NULL,     mourn,   NULL},
    [STOPPING] = {NULL,    kill_now, NULL,    NULL,     rest,    NULL},
    [KILLED]   = {NULL,    give_up,  NULL,    NULL,     rest,    NULL},
    [STUCK]    = {NULL,    NULL,     NULL,    NULL,     release, NULL},
};
// clang-format on

void lives_happen(struct watch *watch, struct child *child, enum happening happening)
{
    if (!transitions[child->state][happening])
        return;
    child->timer = INFINITY;
    transitions[child->state][happening](watch, child);
    lives_tell(watch);
}

// Happenings

static void pass_serial(struct watch *watch, const struct child *front)
{
    int tty = open(watch->inheritance.settings.serial, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (tty < 0)
        return;
    if (isatty(tty))
        tell(watch, front, CARGO_SERIAL, tty);
    close(tty);
}

static void hear_engine(struct watch *watch, const struct report *report)
{
    struct inheritance *inheritance = &watch->inheritance;
    if (report->kind == REPORT_READY)
        watch->status.offer = report->offer;
    if (report->kind == REPORT_DEVICE && report->device.is_gpu)
        inheritance->device = report->device;
    if (report->kind == REPORT_LOADED) {
        inheritance->plan = report->loaded.plan;
        inheritance->proofs[report->loaded.on_gpu] = report->loaded.proof;
    }
}

static void take_report(struct watch *watch, struct child *child, const struct report *report)
{
    if (child->state == LENT) {
        asking_hear(watch, &watch->loan, report);
        return;
    }
    if (child->role == ROLE_ENGINE)
        hear_engine(watch, report);
    else if (report->kind == REPORT_ASK_SERIAL)
        pass_serial(watch, child);

    if (report->kind == REPORT_NOTE) {
        journal_note(watch, ENTRY_EVENT, "%s", report->text);
    } else if (report->kind == REPORT_READY && child->process.pid) {
        lives_happen(watch, child, ON_READY);
    } else if (report->kind == REPORT_FAILURE || report->kind == REPORT_BAD_FILE) {
        child->bad_file = report->kind == REPORT_BAD_FILE;
        error_set(&child->cause, "%s", report->text);
        lives_happen(watch, child, ON_FAULT);
    }
}

// Returns false if more may wait.
static bool hear(struct watch *watch, struct child *child)
{
    struct report report;
    int output;
    for (int i = 0; i < REPORTS_PER_TURN; i++) {
        if (child->process.link < 0 || !link_read_report(child->process.link, &report, &output))
            return true;
        if (output >= 0)
            asking_take(watch, &report, output);
        else
            take_report(watch, child, &report);
    }
    return false;
}

static void feel_pulse(struct watch *watch, struct child *child, double elapsed)
{
    struct pulse *shared = child->pulse;
    if (child->role == ROLE_ENGINE) {
        struct vitals *vitals = &watch->vitals;
        uint32_t tokens = atomic_exchange(&shared->tokens, 0);
        uint32_t longest = atomic_exchange(&shared->longest_step_milliseconds, 0);
        uint32_t celsius = atomic_exchange(&shared->celsius, 0);
        vitals->tokens += tokens;
        vitals->steps += atomic_exchange(&shared->steps, 0);
        vitals->longest_step_milliseconds = GREATER(vitals->longest_step_milliseconds, longest);
        vitals->celsius = GREATER(vitals->celsius, celsius);
        child->worked |= tokens > 0;
    }
    child->silence = atomic_exchange(&shared->beaten, false) ? 0 : child->silence + elapsed;
    uint32_t limit =
        watch->inheritance.settings.silence * (child->state == UP ? 1 : LOADING_PATIENCE);
    if (child->silence >= limit && transitions[child->state][ON_FAULT]) {
        error_set(&child->cause, "the %s process was silent for %u s", child_name(child->role),
                  limit);
        lives_happen(watch, child, ON_FAULT);
    }
}

void lives_tend(struct watch *watch, struct child *child, short events, double elapsed)
{
    int status;
    bool died = process_reap(&child->process, &status);
    bool heard_all = hear(watch, child);
    feel_pulse(watch, child, elapsed);
    if (died && !*child->cause.text && WIFSIGNALED(status))
        error_set(&child->cause, "the %s process died of signal %d", child_name(child->role),
                  WTERMSIG(status));
    else if (died && !*child->cause.text)
        error_set(&child->cause, "the %s process ended with status %d", child_name(child->role),
                  WEXITSTATUS(status));

    // A closed link means that it is dying, which on a GPU can take long.
    if (!child->process.pid || ((events & POLLHUP) && heard_all))
        lives_happen(watch, child, ON_FAULT);
    if (!child->process.pid)
        lives_happen(watch, child, ON_DEATH);
    if (clock_seconds() >= child->timer)
        lives_happen(watch, child, ON_TIMER);
}

// Watch's set-up and its loop.
#include "runtime/watch/watch.h"

#include "runtime/base/clock.h"
#include "runtime/watch/evidence.h"
#include "runtime/watch/state.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <unistd.h>

static const double TICK = PULSE_MILLISECONDS / 1000.0, BETWEEN_FEEDS = 1; // seconds

// SIGTERM lets answers finish. Any other, or a second one, does not.
static void take_signals(struct watch *watch)
{
    struct signalfd_siginfo signal;
    while (read(watch->signals, &signal, sizeof signal) > 0) {
        if (signal.ssi_signo == SIGCHLD)
            continue;
        bool gentle = signal.ssi_signo == SIGTERM && watch->goal != GOAL_EXIT;
        goals_set(watch, GOAL_EXIT, gentle ? ENDING_DRAIN : ENDING_STOP);
    }
}

// A hungry watchdog resets the machine. That cannot mend a bad file, nor what four boots did not.
static bool deserves_feeding(const struct watch *watch)
{
    if (watch->goal == GOAL_HALT)
        return false;
    bool device_is_dead = watch->children[ROLE_ENGINE].state == STUCK ||
                          (watch->ladder.failed && watch->inheritance.device.is_gpu &&
                           !watch->ladder.counts[TROUBLE_OTHER]);
    return !device_is_dead || !goals_may_lose_boot(watch);
}

static void feed(const struct watch *watch)
{
    if (deserves_feeding(watch))
        keepers_feed(&watch->keepers);
    if (watch->status.health == HEALTH_LOADING || watch->status.health == HEALTH_STOPPING)
        keepers_notify(&watch->keepers, "EXTEND_TIMEOUT_USEC=10000000");
}

static void serve(struct watch *watch)
{
    struct child *children = watch->children;
    double then = clock_seconds(), fed_at = -INFINITY;
    while (goals_pursue(watch, then)) {
        chores_tend(watch, then);
        struct pollfd polls[] = {
            [ROLE_FRONT] = {children[ROLE_FRONT].process.link, POLLIN, 0},
            [ROLE_ENGINE] = {children[ROLE_ENGINE].process.link, POLLIN, 0},
            {watch->signals, POLLIN, 0},
        };
        double wait = fmin(children[ROLE_FRONT].timer, children[ROLE_ENGINE].timer) - then;
        poll(polls, COUNT_OF(polls), (int)ceil(fmax(fmin(wait, TICK), 0) * 1000));

        // If watch itself was held up, as in a suspend, then so were its children.
        double now = clock_seconds(), elapsed = fmin(now - then, 2 * TICK);
        then = now;
        take_signals(watch);
        for (enum role role = 0; role < ROLE_COUNT; role++)
            lives_tend(watch, &children[role], polls[role].revents, elapsed);
        journal_tend(watch, now);
        chores_tend(watch, now);
        if (now - fed_at >= BETWEEN_FEEDS) {
            fed_at = now;
            feed(watch);
        }
    }
}

static int signals_as_reads(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) // as nohup leaves it
        sigaddset(&signals, SIGHUP);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN); // the log's reader may go away
    signal(SIGXFSZ, SIG_IGN); // a file that may not grow is a full disk
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
}

static bool prepare(struct watch *watch, struct error *error)
{
    watch->signals = signals_as_reads();
    if (watch->signals < 0)
        return FAIL(error, "cannot listen for signals: %s", strerror(errno));
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        void *shared = mmap(NULL, sizeof(struct pulse), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (shared == MAP_FAILED)
            return FAIL(error, "cannot share memory: %s", strerror(errno));
        watch->children[role] =
            (struct child){.role = role, .process.link = -1, .pulse = shared, .timer = INFINITY};
    }
    for (size_t i = 0; i < CHORE_COUNT; i++)
        watch->chores[i] = (struct chore){.process.link = -1, .asking.output = -1};
    watch->loan.output = -1;
    return true;
}

bool watch_run(const struct settings *settings, const struct errand errands[static ERRAND_COUNT],
               struct error *error)
{
    struct watch watch = {.inheritance.settings = *settings, .errands = errands, .error = error};
    if (!prepare(&watch, error) || !listeners_open(&watch.inheritance.listeners, settings, error))
        return false;
    struct arena arena = {0};
    struct error warning;
    bool guarded = keepers_open(&watch.keepers, settings->watchdog, &warning);
    watch.kernel_log = evidence_open(settings->system_root);
    journal_open(&watch, &arena);
    if (!guarded)
        journal_note(&watch, ENTRY_FAULT, "warning: %s", warning.text);
    goals_begin(&watch);
    serve(&watch);
    keepers_disarm(&watch.keepers);
    listeners_close(&watch.inheritance.listeners);
    arena_free(&arena);
    return !watch.failed;
}

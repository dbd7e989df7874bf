// Each child is a small state machine, and `transitions` below is the whole of it. Signals arrive
// as reads, and no call here waits for a child.
#include "runtime/watch/watch.h"

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/watch/child.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// Seconds. The first restart is at once, and each that follows it soon waits twice as long.
static const double BACK_OFF_LEAST = 0.1, BACK_OFF_MOST = 30;
static const double STEADY_AFTER =
    10;                             // a child that has served this long starts with a clean slate
static const double STOP_GRACE = 5; // to end by itself, and then again to die of SIGKILL

enum { FAILED_AFTER_STARTS = 3 }; // in a row that never got ready; watch goes on trying

enum state { DOWN, LOADING, UP, STOPPING, KILLED, GONE, STATE_COUNT };
enum happening { ON_TIMER, ON_READY, ON_DEATH, ON_STOP, HAPPENING_COUNT };

struct child {
    enum role role;
    enum state state;
    pid_t pid;    // 0 once reaped
    int link;     // or -1
    double timer; // when ON_TIMER is due; INFINITY for never
    double ready_at, back_off;
    uint32_t failed_starts;
    struct report report; // its latest
};

struct watch {
    struct inheritance inheritance;
    struct child children[2]; // by role
    int signals;
    struct status status;
    struct offer first_offer;
    bool failed; // to start, for the cause in `error`
    struct error *error;
};

// A line is dropped if the log's reader has fallen behind, since writing it would block.
#define NOTE(...) (log_has_room() ? log_line(__VA_ARGS__) : (void)0)

static bool log_has_room(void)
{
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0;
}

static void close_link(struct child *child)
{
    if (child->link >= 0)
        close(child->link);
    child->link = -1;
}

static enum health health_of(const struct watch *watch)
{
    const struct child *engine = &watch->children[ROLE_ENGINE];
    if (!watch->inheritance.restart)
        return HEALTH_LOADING;
    if (engine->state != UP || engine->link < 0)
        return engine->failed_starts < FAILED_AFTER_STARTS ? HEALTH_RECOVERING : HEALTH_FAILED;
    return strcmp(watch->status.offer.device, watch->first_offer.device) ? HEALTH_DEGRADED
                                                                         : HEALTH_OK;
}

// Gives each child that is up the status, and its end of a new channel if there is one. A child
// that has let its link fill up is past saving.
static void tell_children(struct watch *watch, const int *channel)
{
    watch->status.health = health_of(watch);
    watch->status.engine_pid = watch->children[ROLE_ENGINE].pid;
    for (size_t i = 0; i < COUNT_OF(watch->children); i++) {
        const struct child *child = &watch->children[i];
        if (child->state == UP && child->pid && child->link >= 0 &&
            !link_write_status(child->link, &watch->status, channel ? channel[i] : -1))
            kill(child->pid, SIGKILL);
    }
}

// Transitions

static void start(struct watch *watch, struct child *child)
{
    child->state = LOADING;
    child->report = (struct report){0};
    pid_t parent = getpid(), pid = -1;
    int link[2] = {-1, -1};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) == 0)
        pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            _Exit(EXIT_FAILURE);
        close(link[0]);
        close(watch->signals);
        close_link(&watch->children[!child->role]);
        child_live(child->role, &watch->inheritance, link[1]);
    }
    if (pid < 0) {
        error_set(&child->report.error, "cannot start a process: %s", strerror(errno));
        child->timer = 0;
    }
    child->pid = GREATER(pid, 0);
    child->link = link[0];
    if (link[1] >= 0)
        close(link[1]);
    tell_children(watch, NULL);
}

static void announce(const struct watch *watch)
{
    const struct listeners *listeners = &watch->inheritance.listeners;
    NOTE("ready on %s%s%s", listeners->path, *listeners->tcp_address ? " and http://" : "",
         listeners->tcp_address);
}

static void note_offer(struct watch *watch, const struct offer *offer)
{
    watch->status.offer = *offer;
    if (watch->inheritance.restart) {
        watch->status.recoveries++;
        NOTE("the engine is back, on %s", offer->device);
        return;
    }
    // Later engines must have room for the requests that this one accepts.
    watch->inheritance.settings.context = offer->pool;
    watch->inheritance.restart = true;
    watch->first_offer = *offer;
    announce(watch);
}

static void welcome(struct watch *watch, struct child *child)
{
    child->state = UP;
    child->ready_at = clock_seconds();
    child->failed_starts = 0;
    struct child *other = &watch->children[!child->role];
    if (child->role == ROLE_ENGINE)
        note_offer(watch, &child->report.offer);
    else if (!watch->inheritance.restart && other->state == DOWN)
        other->timer = 0; // only now, so that a file which both refuse is reported once
    int channel[2];
    if (other->state != UP) {
        tell_children(watch, NULL);
    } else if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) == 0) {
        tell_children(watch, channel);
        close(channel[0]);
        close(channel[1]);
    } else {
        kill(watch->children[ROLE_FRONT].pid, SIGKILL); // its return tries again
    }
}

static void restart(struct watch *watch, struct child *child)
{
    double now = clock_seconds();
    if (child->state == UP && now - child->ready_at > STEADY_AFTER)
        child->back_off = 0;
    NOTE("lost the %s: %s; next start in %.1f s", child_name(child->role), child->report.error.text,
         child->back_off);
    child->state = DOWN;
    child->timer = now + child->back_off;
    child->back_off = fmin(fmax(2 * child->back_off, BACK_OFF_LEAST), BACK_OFF_MOST);
    tell_children(watch, NULL);
}

// What has never worked will not work on a second try.
static void fail_start(struct watch *watch, struct child *child)
{
    close_link(child);
    if (watch->inheritance.restart) {
        child->failed_starts++;
        restart(watch, child);
        return;
    }
    child->state = GONE;
    *watch->error = child->report.error;
    watch->failed = true;
    raise(SIGTERM);
}

static void ask_to_end(struct watch *watch, struct child *child)
{
    (void)watch;
    close_link(child);
    child->state = STOPPING;
    child->timer = clock_seconds() + STOP_GRACE;
}

static void kill_now(struct watch *watch, struct child *child)
{
    ask_to_end(watch, child);
    child->state = child->pid ? KILLED : GONE;
    if (child->pid)
        kill(child->pid, SIGKILL);
}

static void forget(struct watch *watch, struct child *child)
{
    (void)watch;
    if (child->pid)
        NOTE("the %s (process %d) will not die; it may be stuck in the GPU's driver",
             child_name(child->role), child->pid);
    child->state = GONE;
}

// clang-format off
static void (*const transitions[STATE_COUNT][HAPPENING_COUNT])(struct watch *, struct child *) = {
    //            ON_TIMER    ON_READY  ON_DEATH    ON_STOP
    [DOWN]     = {start,      NULL,     NULL,       forget},
    [LOADING]  = {fail_start, welcome,  fail_start, kill_now}, // its timer: fork has failed
    [UP]       = {NULL,       NULL,     restart,    ask_to_end},
    [STOPPING] = {kill_now,   NULL,     forget,     NULL},
    [KILLED]   = {forget,     NULL,     forget,     NULL},
    [GONE]     = {NULL,       NULL,     NULL,       NULL},
};
// clang-format on

static void happen(struct watch *watch, struct child *child, enum happening happening)
{
    if (!transitions[child->state][happening])
        return;
    child->timer = INFINITY;
    transitions[child->state][happening](watch, child);
}

// Happenings

static void hear(struct watch *watch, struct child *child)
{
    while (child->link >= 0 && link_read_report(child->link, &child->report))
        if (child->report.ready && child->pid)
            happen(watch, child, ON_READY);
}

static void reap(struct watch *watch, struct child *child)
{
    int status;
    if (!child->pid || waitpid(child->pid, &status, WNOHANG) <= 0)
        return;
    child->pid = 0;
    hear(watch, child);
    close_link(child);
    struct error *cause = &child->report.error;
    if (!*cause->text && WIFSIGNALED(status))
        error_set(cause, "the %s process died of signal %d", child_name(child->role),
                  WTERMSIG(status));
    else if (!*cause->text)
        error_set(cause, "the %s process ended with status %d", child_name(child->role),
                  WEXITSTATUS(status));
    happen(watch, child, ON_DEATH);
}

static void take_turn(struct watch *watch)
{
    struct child *children = watch->children;
    struct pollfd polls[] = {
        {children[0].link, POLLIN, 0},
        {children[1].link, POLLIN, 0},
        {watch->signals, POLLIN, 0},
    };
    double wait = fmax(fmin(children[0].timer, children[1].timer) - clock_seconds(), 0);
    poll(polls, COUNT_OF(polls), isinf(wait) ? -1 : (int)ceil(wait * 1000));

    struct signalfd_siginfo signal;
    bool stop = false;
    while (read(watch->signals, &signal, sizeof signal) > 0)
        stop |= signal.ssi_signo != SIGCHLD;
    for (size_t i = 0; i < COUNT_OF(watch->children); i++) {
        if (stop)
            happen(watch, &children[i], ON_STOP);
        hear(watch, &children[i]);
        if (polls[i].revents & POLLHUP) { // it is dying, which on a GPU can take long
            close_link(&children[i]);
            tell_children(watch, NULL);
        }
        reap(watch, &children[i]);
        if (clock_seconds() >= children[i].timer)
            happen(watch, &children[i], ON_TIMER);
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
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
}

bool watch_run(const struct settings *settings, struct error *error)
{
    struct watch watch = {
        .inheritance.settings = *settings,
        .children = {{.role = ROLE_FRONT, .link = -1, .timer = 0},
                     {.role = ROLE_ENGINE, .link = -1, .timer = INFINITY}},
        .signals = signals_as_reads(),
        .error = error,
    };
    if (watch.signals < 0)
        return FAIL(error, "cannot listen for signals: %s", strerror(errno));
    stat(settings->model, &watch.inheritance.model_file); // the front reports a missing one
    bool listening = listeners_open(&watch.inheritance.listeners, settings, error);
    if (listening) {
        while (watch.children[ROLE_FRONT].state != GONE ||
               watch.children[ROLE_ENGINE].state != GONE)
            take_turn(&watch);
        listeners_close(&watch.inheritance.listeners);
    }
    close(watch.signals);
    return listening && !watch.failed;
}

// Watch's inside. It never opens the GPU, and once it has started it never blocks: signals arrive
// as reads, and whatever touches a disk or the GPU's files is done by a process that it can
// abandon.
#pragma once

#include "runtime/base/pulse.h"
#include "runtime/watch/child.h"
#include "runtime/watch/errand.h"
#include "runtime/watch/keepers.h"

#include <sys/types.h>

struct process {
    pid_t pid; // 0 once reaped
    int link;  // or -1
};

enum state { GONE, DOWN, LOADING, UP, LENT, DYING, STOPPING, KILLED, STUCK, STATE_COUNT };
enum happening { ON_START, ON_TIMER, ON_READY, ON_FAULT, ON_DEATH, ON_STOP, HAPPENING_COUNT };

// The front or the engine. Times are those of clock_seconds().
struct child {
    enum role role;
    enum state state;
    struct process process;
    struct pulse *pulse;
    double timer; // when ON_TIMER is due; INFINITY for never
    double back_off;

    // Of the present process.
    double started_at, ready_at; // the second is 0 until it is
    double silence;              // seconds since its last beat
    bool worked, bad_file;
    struct error cause; // of its end
};

// An errand that has been asked for.
struct asking {
    int output; // the asker's pipe; -1 while there is no errand
    enum errand_kind kind;
    bool finished;
    char argument[SETTING_TEXT_MAX];
};

enum { CHORE_SCRIBE, CHORE_EVIDENCE, CHORE_ERRANDS };
enum { CHORE_COUNT = CHORE_ERRANDS + ERRANDS_MAX };

struct chore {
    struct process process;
    double deadline, not_before;
    struct asking asking;
};

// HALT waits for a reboot to take effect.
enum goal { GOAL_SERVE, GOAL_RELOAD, GOAL_REBOOT, GOAL_HALT, GOAL_EXIT };

struct watch {
    struct inheritance inheritance;
    const struct errand *errands;
    int signals, kernel_log;
    struct keepers keepers;
    struct recorder recorder;
    struct error warning; // of the recorder; held back, lest it bury the cause of a failed start

    struct child children[ROLE_COUNT];
    struct status status;
    struct ladder ladder;
    struct asking loan; // an errand that takes the engine's place

    enum goal goal;
    double goal_timer;              // when its present stage has had enough time
    struct settings other_settings; // those to come, and while they are on trial those before
    bool on_trial, going_back;
    bool front_seen; // ready, with these settings
    bool may_reboot, asked_to_reboot;
    double first_served_at; // in this run, or 0
    double steady_at;       // when the present engine will have made this boot a good one

    struct chore chores[CHORE_COUNT];
    uint64_t saving; // the newest entry that the scribe has
    bool wants_evidence, recorder_ails;
    struct vitals {
        double since;
        uint32_t steps, tokens, longest_step_milliseconds, celsius;
    } vitals;

    bool failed; // to start, for the cause in `error`
    struct error *error;
};

// process.c

// Returns true in the new process, whose own end of the link is then `process->link`. In watch,
// `process->pid` is 0, with errno set, if there is none.
bool process_fork(struct watch *watch, struct process *process, const char *name);
void process_hang_up(struct process *process);
void process_kill(const struct process *process);
bool process_reap(struct process *process, int *status);

// journal.c: `note` is for the log and the recorder, and `record` for the recorder alone.

void journal_note(struct watch *watch, enum entry_kind kind, const char *format, ...)
    PRINTF_LIKE(3);
void journal_record(struct watch *watch, enum entry_kind kind, const char *format, ...)
    PRINTF_LIKE(3);
void journal_open(struct watch *watch, struct arena *arena);
void journal_tend(struct watch *watch, double now);
bool journal_served_long(const struct watch *watch);
void journal_close(struct watch *watch, enum run_state state);

// lives.c

void lives_happen(struct watch *watch, struct child *child, enum happening happening);

// `events` are those of the child's link, and `elapsed` the seconds since the last call.
void lives_tend(struct watch *watch, struct child *child, short events, double elapsed);

// Gives each child that is up the status.
void lives_tell(struct watch *watch);

// chores.c

// Returns true in the new process.
bool chores_begin(struct watch *watch, struct chore *chore, const char *name);
void chores_tend(struct watch *watch, double now);
bool chores_are_done(const struct watch *watch);

// asking.c

void asking_store_changes(struct watch *watch);
void asking_take(struct watch *watch, const struct report *report, int output);
void asking_hear(struct watch *watch, struct asking *asking, const struct report *report);
void asking_end(struct asking *asking, const char *why);
_Noreturn void asking_run(struct watch *watch, const struct asking *asking, int link);

// goals.c

void goals_begin(struct watch *watch);
void goals_set(struct watch *watch, enum goal goal, enum ending ending);
void goals_climb(struct watch *watch, enum trouble trouble);
bool goals_may_lose_boot(const struct watch *watch);

// Whether the service stays up, for its console, when no model will load.
bool goals_outlast_model(const struct watch *watch);

// A start has failed. Returns true if no other is to be tried with these settings.
bool goals_abandon_start(struct watch *watch, const struct error *cause);

// Returns false once the service has ended.
bool goals_pursue(struct watch *watch, double now);

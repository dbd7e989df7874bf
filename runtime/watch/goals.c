// Where the service as a whole is heading. Every goal but serving winds it down in the same stages:
// the front finishes or refuses its requests, the engine stops, the recorder reaches the disk.
#include "board/clocks.h"
#include "board/sysfs.h"
#include "runtime/base/clock.h"
#include "runtime/watch/state.h"

#include <math.h>

// Seconds: for the front to send its last errors, and for the disk to take the last entries.
static const double FAREWELL = 1, LAST_WRITE = 3;

// Reboots that cannot be counted could go on for ever.
bool goals_may_lose_boot(const struct watch *watch)
{
    bool counted = watch->recorder.file >= 0 && !watch->recorder_ails &&
                   watch->recorder.mark.failed_boots < BOOTS_BEFORE_CPU;
    return counted || journal_served_long(watch);
}

static struct means means_of(const struct watch *watch)
{
    const struct settings *settings = &watch->inheritance.settings;
    const struct device_facts *device = &watch->inheritance.device;
    bool may_use_gpu = settings->device == DEVICE_AUTO || settings->device == DEVICE_GPU;
    return (struct means){
        .reboot = watch->may_reboot && goals_may_lose_boot(watch),
        .stock = may_use_gpu && (settings->clocks > CLOCKS_COOL || settings->extra_cus),
        .cpu = may_use_gpu && settings->cpu_fallback,
        .reset_hangs = board_with_id(device->pci_vendor, device->pci_device)->reset_hangs,
    };
}

static void tell_of_rung(struct watch *watch, enum rung rung)
{
    static const char *const lines[] = {
        [RUNG_REBOOT] = "only a reboot can help: rebooting",
        [RUNG_STOCK] = "falling back to stock clocks and compute units",
        [RUNG_CPU] = "falling back to the CPU",
        [RUNG_FAILED] = "nothing is left to try: the service has failed until an engine starts",
    };
    if (lines[rung])
        journal_note(watch, ENTRY_FAULT, "%s", lines[rung]);
}

void goals_begin(struct watch *watch)
{
    struct inheritance *inheritance = &watch->inheritance;
    *inheritance = (struct inheritance){.settings = inheritance->settings,
                                        .listeners = inheritance->listeners};
    watch->goal = GOAL_SERVE;
    watch->goal_timer = INFINITY;
    watch->status =
        (struct status){.recoveries = watch->status.recoveries, .fault = watch->status.fault};
    watch->front_seen = false;
    watch->may_reboot = inheritance->settings.reboot;
    watch->ladder = ladder_after_boots(watch->recorder.mark.failed_boots, means_of(watch));
    tell_of_rung(watch, watch->ladder.rung);
    watch->ladder.failed =
        watch->children[ROLE_ENGINE].state == STUCK || !*inheritance->settings.model;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        watch->children[role].back_off = 0;
}

// Goals and endings only ever rise, until the next goals_begin.
void goals_set(struct watch *watch, enum goal goal, enum ending ending)
{
    if (goal > watch->goal)
        watch->goal = goal;
    if (watch->goal == GOAL_EXIT)
        keepers_notify(&watch->keepers, "STOPPING=1");
    if (ending <= watch->status.ending)
        return;
    watch->status.ending = ending;
    watch->goal_timer =
        clock_seconds() + (ending == ENDING_DRAIN ? watch->inheritance.settings.drain : FAREWELL);
    lives_tell(watch);
}

void goals_climb(struct watch *watch, enum trouble trouble)
{
    if (watch->goal > GOAL_RELOAD)
        return;
    struct ladder before = watch->ladder;
    enum rung rung = ladder_climb(&watch->ladder, trouble, means_of(watch));
    if (rung != before.rung && !before.failed)
        tell_of_rung(watch, rung);
    if (rung == RUNG_REBOOT)
        goals_set(watch, GOAL_REBOOT, ENDING_REBOOT);
}

// In a cupboard, or long after the start, nobody would read the error and start the service again.
bool goals_outlast_model(const struct watch *watch)
{
    const struct settings *settings = &watch->inheritance.settings;
    return watch->first_served_at > 0 || *settings->serial || settings->reboot ||
           !*settings->model || settings->changes_are_new;
}

bool goals_abandon_start(struct watch *watch, const struct error *cause)
{
    if (watch->inheritance.served)
        return false;
    if (watch->on_trial) {
        journal_note(watch, ENTRY_FAULT, "going back to the earlier settings: %s", cause->text);
        error_set(&watch->status.fault, "went back to the earlier settings: %s", cause->text);
        watch->on_trial = false;
        watch->going_back = true;
        goals_set(watch, GOAL_RELOAD, ENDING_STOP);
        return true;
    }
    if (goals_outlast_model(watch))
        return false;
    journal_record(watch, ENTRY_FAULT, "cannot start: %s", cause->text);
    *watch->error = *cause;
    watch->failed = true;
    goals_set(watch, GOAL_EXIT, ENDING_STOP);
    return true;
}

static bool is_over(const struct child *child)
{
    return child->state == GONE || child->state == STUCK;
}

static void reload(struct watch *watch)
{
    struct settings before = watch->inheritance.settings;
    watch->inheritance.settings = watch->other_settings;
    watch->other_settings = before;
    watch->on_trial = watch->inheritance.served && !watch->going_back;
    if (!watch->going_back)
        *watch->status.fault.text = '\0';
    watch->going_back = false;
    watch->recorder.mark.failed_boots = 0; // the owner has stepped in
    journal_note(watch, ENTRY_EVENT, "starting again");
    goals_begin(watch);
}

// SysRq skips the drivers' shutdown, which a hung GPU stalls.
static void reboot_now(struct watch *watch)
{
    struct error error;
    if (sysfs_write(watch->inheritance.settings.system_root, "proc/sysrq-trigger", "b", &error)) {
        watch->goal = GOAL_HALT;
        return;
    }
    watch->recorder.mark.state = RUN_LIVE;
    journal_note(watch, ENTRY_FAULT, "cannot reboot: %s", error.text);
    watch->goal = GOAL_SERVE;
    watch->status.ending = ENDING_NONE;
    watch->may_reboot = watch->asked_to_reboot = false;
    if (watch->children[ROLE_ENGINE].state == STUCK)
        goals_climb(watch, TROUBLE_STUCK);
}

// Returns true once both children are out of the way. A reboot does not wait for the engine.
static bool wind_down(struct watch *watch, double now)
{
    struct child *front = &watch->children[ROLE_FRONT], *engine = &watch->children[ROLE_ENGINE];
    if (now >= watch->goal_timer && watch->status.ending == ENDING_DRAIN)
        goals_set(watch, watch->goal, ENDING_STOP);
    else if (now >= watch->goal_timer || front->state != UP)
        lives_happen(watch, front, ON_STOP);
    if (is_over(front) || watch->status.ending != ENDING_DRAIN)
        lives_happen(watch, engine, ON_STOP);
    return watch->goal == GOAL_REBOOT ? front->state != UP : is_over(front) && is_over(engine);
}

bool goals_pursue(struct watch *watch, double now)
{
    if (watch->goal == GOAL_HALT || (watch->goal != GOAL_SERVE && !wind_down(watch, now)))
        return true;
    if (watch->goal == GOAL_RELOAD)
        reload(watch);
    if (watch->goal == GOAL_SERVE) {
        lives_happen(watch, &watch->children[ROLE_FRONT], ON_START);
        // After the front, so that a file which both refuse is reported once.
        if (watch->front_seen && *watch->inheritance.settings.model)
            lives_happen(watch, &watch->children[ROLE_ENGINE], ON_START);
        return true;
    }
    if (watch->recorder.mark.state == RUN_LIVE) {
        journal_close(watch, watch->goal == GOAL_EXIT ? RUN_STOPPED : RUN_REBOOTED);
        watch->goal_timer = now + LAST_WRITE;
    }
    if (!chores_are_done(watch) && now < watch->goal_timer)
        return true;
    if (watch->goal == GOAL_REBOOT)
        reboot_now(watch);
    return watch->goal != GOAL_EXIT;
}

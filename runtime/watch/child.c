#include "runtime/watch/child.h"

#include "board/clocks.h"
#include "runtime/base/files.h"
#include "runtime/base/log.h"
#include "runtime/check/selftest.h"
#include "runtime/engine/engine.h"
#include "runtime/front/front.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int own_link;

const char *child_name(enum role role)
{
    return role == ROLE_FRONT ? "front" : "engine";
}

struct demand child_demand(const struct runner *runner, const struct settings *settings)
{
    return engine_demand(runner, settings, front_memory(&runner->model.gguf));
}

struct settings child_settings(const struct inheritance *inheritance, enum rung rung)
{
    struct settings settings = inheritance->settings;
    // What the first engine set lasts, and writing it again would hinder a GPU's own recovery.
    if (inheritance->served || rung != RUNG_ENGINE) {
        bool lower = rung == RUNG_STOCK && settings.clocks > CLOCKS_COOL;
        settings.clocks = lower ? CLOCKS_STOCK : CLOCKS_UNTOUCHED;
        settings.extra_cus = false;
    }
    if (rung == RUNG_CPU)
        settings.device = DEVICE_CPU;
    return settings;
}

bool child_check_model(const struct inheritance *inheritance, struct error *error)
{
    const char *path = inheritance->settings.model;
    const struct stat *before = &inheritance->model_file;
    if (!*path)
        return FAIL(error, "no model was named; choose one with 'trivet ctl model switch FILE'");
    struct stat now;
    if (stat(path, &now) != 0)
        return FAIL(error, "cannot open %s: %s", path, strerror(errno));
    if (files_are_one(&now, before) && now.st_size == before->st_size &&
        now.st_mtime == before->st_mtime)
        return true;
    return FAIL(error, "%s has changed since the service started; 'trivet ctl restart' loads it",
                path);
}

// Later engines must have room for the requests that the first accepted; the CPU takes what it can.
static struct demand demand_of(struct runner *runner, const struct inheritance *inheritance,
                               enum rung rung)
{
    struct settings settings = *runner->settings;
    if (inheritance->served)
        settings.context = inheritance->pool;
    struct demand demand = child_demand(runner, &settings);
    struct error too_large;
    if (rung == RUNG_CPU && !runner_plan(runner, &demand, &too_large))
        demand.context = 0;
    return demand;
}

// Watch logs a failure itself, from the error.
static void log_check(void *error, struct selftest_line line)
{
    if (line.verdict == VERDICT_FAIL)
        error_prefix(error, "FAIL %s", line.check);
    else
        log_line(SELFTEST_LINE, verdict_name(line.verdict), line.check, line.text);
}

// Streams wait for a later engine, so it takes only the known-answer run.
static bool load_engine(struct selftest *test, bool first, struct error *error)
{
    struct runner *runner = test->runner;
    if (first || test->proof.mended)
        return selftest_run(test, error);
    return runner_load(runner, test->demand, test->show_plan, error) &&
           proof_run(runner->executor, runner->model.ops.vocabulary, &test->proof, error);
}

// The runner is never closed: a failed GPU could hang that, and the process is about to end.
static bool be_engine(const struct inheritance *inheritance, enum rung rung, int link,
                      bool *bad_file, struct error *error)
{
    struct settings settings = child_settings(inheritance, rung);
    struct runner runner;
    if (!runner_open(&runner, &settings, error))
        return false;
    if (inheritance->device.is_gpu && *runner.no_gpu.text) // the CPU has a rung of its own
        return FAIL(error, "%s", runner.no_gpu.text);

    // The front has taken its share already, and the plan counts that too.
    uint64_t front_bytes = front_memory(&runner.model.gguf);
    runner.budget.host += LESSER(front_bytes, UINT64_MAX - runner.budget.host);
    struct demand demand = demand_of(&runner, inheritance, rung);
    if (!runner_plan(&runner, &demand, error))
        return false;

    struct executor *executor = runner.executor;
    struct report report = {.kind = REPORT_DEVICE};
    bool is_gpu = executor->methods->probe != NULL;
    report.device = (struct device_facts){is_gpu, executor->pci_vendor, executor->pci_device};
    link_report(link, &report);
    struct selftest test = {&runner,
                            &demand,
                            .show_plan = !inheritance->served || rung == RUNG_CPU,
                            .print = log_check,
                            .context = error,
                            .proof = inheritance->proofs[is_gpu]};
    if (!load_engine(&test, !inheritance->served, error)) {
        *bad_file = test.bad_file;
        return false;
    }
    report.kind = REPORT_LOADED;
    report.loaded = (struct load_facts){runner.plan, test.proof, is_gpu};
    link_report(link, &report);
    return engine_serve(&runner, link, error);
}

static void pass_to_watch(const char *line)
{
    link_say(own_link, REPORT_NOTE, line);
}

void child_log_to(int link)
{
    own_link = link;
    log_divert(pass_to_watch);
}

_Noreturn void child_live(enum role role, struct inheritance *inheritance, enum rung rung, int link)
{
    arenas_begin();
    struct front_handover *handover = &inheritance->listeners.handover;
    handover->link = link;
    child_log_to(link);
    struct error error = {"it gave no cause"};
    bool bad_file = false;
    if (role == ROLE_FRONT) // it may be of use without a model
        child_check_model(inheritance, &handover->lack);
    if (role == ROLE_ENGINE && !child_check_model(inheritance, &error))
        link_say(link, REPORT_BAD_FILE, error.text);
    else if (role == ROLE_FRONT ? front_run(&inheritance->settings, handover, &error)
                                : be_engine(inheritance, rung, link, &bad_file, &error))
        _Exit(EXIT_SUCCESS);
    else
        link_say(link, bad_file ? REPORT_BAD_FILE : REPORT_FAILURE, error.text);
    _Exit(EXIT_FAILURE);
}

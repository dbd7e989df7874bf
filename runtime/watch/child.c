#include "runtime/watch/child.h"

#include "runtime/base/files.h"
#include "runtime/engine/engine.h"
#include "runtime/front/front.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

const char *child_name(enum role role)
{
    return role == ROLE_FRONT ? "front" : "engine";
}

struct demand child_demand(const struct runner *runner, const struct settings *settings)
{
    return engine_demand(runner, settings, front_memory(&runner->model.gguf));
}

// One child's token ids mean nothing to another that has read a different file.
static bool check_model_file(const struct inheritance *inheritance, struct error *error)
{
    const char *path = inheritance->settings.model;
    const struct stat *before = &inheritance->model_file;
    struct stat now;
    if (stat(path, &now) != 0 || (files_are_one(&now, before) && now.st_size == before->st_size &&
                                  now.st_mtime == before->st_mtime))
        return true; // opening a missing file will say so
    return FAIL(error, "%s has changed since the service started; restart trivet", path);
}

static void be_front(struct inheritance *inheritance, int link, struct error *error)
{
    inheritance->listeners.handover.link = link;
    front_run(&inheritance->settings, &inheritance->listeners.handover, error);
}

// The runner is never closed: a failed GPU could hang that, and the process is about to end.
static void be_engine(struct inheritance *inheritance, int link, struct error *error)
{
    listeners_drop(&inheritance->listeners);
    struct runner runner;
    if (!runner_open(&runner, &inheritance->settings, error))
        return;
    struct demand demand = child_demand(&runner, &inheritance->settings);
    if (runner_load(&runner, &demand, !inheritance->restart, error))
        engine_serve(&runner, link, error);
}

_Noreturn void child_live(enum role role, struct inheritance *inheritance, int link)
{
    char name[16];
    snprintf(name, sizeof name, "trivet-%s", child_name(role));
    prctl(PR_SET_NAME, name);

    // A terminal signals the whole group, and it is for watch to answer.
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    struct error error = {"it gave no cause"};
    if (check_model_file(inheritance, &error))
        (role == ROLE_FRONT ? be_front : be_engine)(inheritance, link, &error);
    link_fail(link, &error);
    _Exit(EXIT_FAILURE);
}

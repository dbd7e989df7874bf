#include "runtime/watch/state.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void close_if_open(int descriptor)
{
    if (descriptor >= 0)
        close(descriptor);
}

// A copy of another's link or pipe would hide that one's end, and the front is to have no power.
static void keep_only_own(struct watch *watch, const struct process *own)
{
    close(watch->signals);
    keepers_close(&watch->keepers);
    if (own != &watch->chores[CHORE_SCRIBE].process)
        close_if_open(watch->recorder.file);
    if (own != &watch->chores[CHORE_EVIDENCE].process)
        close_if_open(watch->kernel_log);
    if (own != &watch->children[ROLE_FRONT].process)
        listeners_drop(&watch->inheritance.listeners);
    if (own != &watch->children[ROLE_ENGINE].process)
        close_if_open(watch->loan.output);
    for (struct child *child = watch->children; child < watch->children + ROLE_COUNT; child++) {
        process_hang_up(&child->process);
        if (own == &child->process)
            pulse = child->pulse;
        else
            munmap(child->pulse, sizeof *child->pulse);
    }
    for (struct chore *chore = watch->chores; chore < watch->chores + CHORE_COUNT; chore++) {
        process_hang_up(&chore->process);
        if (own != &chore->process)
            close_if_open(chore->asking.output);
    }
}

static void be_born(pid_t parent, const char *name)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _Exit(EXIT_FAILURE);
    char title[16];
    snprintf(title, sizeof title, "trivet-%s", name);
    prctl(PR_SET_NAME, title);

    // A terminal, systemd and pkill signal every process, and it is for watch to answer.
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

bool process_fork(struct watch *watch, struct process *process, const char *name)
{
    int link[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) != 0)
        return false;
    process->link = link[0];
    pid_t parent = getpid(), pid = fork();
    if (pid == 0) {
        be_born(parent, name);
        keep_only_own(watch, process);
        process->link = link[1];
        return true;
    }
    int cause = errno;
    close(link[1]);
    if (pid < 0)
        process_hang_up(process);
    process->pid = GREATER(pid, 0);
    errno = cause;
    return false;
}

void process_hang_up(struct process *process)
{
    close_if_open(process->link);
    process->link = -1;
}

void process_kill(const struct process *process)
{
    if (process->pid)
        kill(process->pid, SIGKILL);
}

bool process_reap(struct process *process, int *status)
{
    if (!process->pid || waitpid(process->pid, status, WNOHANG) <= 0)
        return false;
    process->pid = 0;
    return true;
}

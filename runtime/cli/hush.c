#include "runtime/cli/hush.h"

#include "board/sysfs.h"
#include "runtime/base/log.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <unistd.h>

#define LEVELS "proc/sys/kernel/printk" // the first is the consoles'

static bool is_kernels_console(const struct settings *settings)
{
    char path[PATH_MAX], consoles[256], *rest = consoles;
    struct error unused;
    if (!realpath(settings->serial, path) ||
        !sysfs_read(settings->system_root, "sys/class/tty/console/active", consoles,
                    sizeof consoles, &unused))
        return false;
    for (const char *name; (name = strsep(&rest, " \n"));)
        if (!strcmp(name, strrchr(path, '/') + 1))
            return true;
    return strcmp(path, "/dev/console") == 0;
}

static bool hush(const char *root, struct error *error)
{
    // The last such errand may not have put the level back yet.
    char path[SETTING_TEXT_MAX + sizeof LEVELS], level[64];
    snprintf(path, sizeof path, "%s/" LEVELS, root);
    flock(open(path, O_RDONLY | O_CLOEXEC), LOCK_EX);
    if (!sysfs_read(root, LEVELS, level, sizeof level, error))
        return false;
    level[strspn(level, "0123456789")] = '\0';

    // The level must go back however the service ends.
    prctl(PR_SET_PDEATHSIG, 0);
    if (!sysfs_write(root, LEVELS, "1", error))
        return false;
    while (poll(&(struct pollfd){STDOUT_FILENO, 0, 0}, 1, -1) < 0)
        continue;
    return sysfs_write(root, LEVELS, level, error);
}

bool hush_kernel(const struct errand_call *call, struct error *error)
{
    if (is_kernels_console(call->settings) && !hush(call->settings->system_root, error))
        log_line("warning: kernel messages will slow the bridge down: %s", error->text);
    return true;
}

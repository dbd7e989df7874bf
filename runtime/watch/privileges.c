#include "runtime/watch/privileges.h"

#include "runtime/base/log.h"

#include <errno.h>
#include <grp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NOBODY = 65534, CAPABILITY_VERSION_3 = 0x20080522 };

static bool drop_capabilities(void)
{
    uint32_t header[2] = {CAPABILITY_VERSION_3, 0}, none[6] = {0};
    return syscall(SYS_capset, header, none) == 0;
}

bool privileges_drop(struct error *error)
{
    pid_t parent = getppid();
    // A container may know no user but root.
    if (geteuid() == 0 && (setgroups(0, NULL) != 0 || setgid(NOBODY) != 0 || setuid(NOBODY) != 0))
        log_line("the front stays user 0, without capabilities: %s", strerror(errno));
    if (!drop_capabilities() || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return FAIL(error, "cannot give up privileges: %s", strerror(errno));
    prctl(PR_SET_PDEATHSIG, SIGKILL); // a change of user clears it
    return getppid() == parent || FAIL(error, "watch has gone");
}

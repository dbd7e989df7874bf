#include "runtime/watch/keepers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

// From linux/watchdog.h, which musl lacks.
#define WDIOC_GETBOOTSTATUS _IOR('W', 2, int)
#define WDIOC_SETTIMEOUT _IOWR('W', 6, int)
enum { WDIOF_CARDRESET = 0x20 };

enum { WATCHDOG_SECONDS = 30 }; // a device that cannot be set keeps its own

static void open_notify(struct keepers *keepers)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un *address = &keepers->notify_address;
    if (!path || (*path != '/' && *path != '@') || strlen(path) >= sizeof address->sun_path)
        return;
    address->sun_family = AF_UNIX;
    memcpy(address->sun_path, path, strlen(path));
    if (*path == '@')
        address->sun_path[0] = '\0';
    keepers->notify_length = (unsigned)(offsetof(struct sockaddr_un, sun_path) + strlen(path));
    keepers->notify = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

bool keepers_open(struct keepers *keepers, const char *watchdog, struct error *error)
{
    *keepers = (struct keepers){.watchdog = -1, .notify = -1};
    open_notify(keepers);
    if (!*watchdog)
        return true;
    keepers->watchdog = open(watchdog, O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC);
    if (keepers->watchdog < 0)
        return FAIL(error, "no watchdog guards this machine: %s: %s", watchdog, strerror(errno));
    int causes = 0;
    ioctl(keepers->watchdog, (int)WDIOC_SETTIMEOUT, &(int){WATCHDOG_SECONDS});
    ioctl(keepers->watchdog, (int)WDIOC_GETBOOTSTATUS, &causes);
    keepers->watchdog_fired = causes & WDIOF_CARDRESET;
    return true;
}

static bool tell_watchdog(const struct keepers *keepers, char letter)
{
    return keepers->watchdog >= 0 && write(keepers->watchdog, &letter, 1) == 1;
}

void keepers_feed(const struct keepers *keepers)
{
    tell_watchdog(keepers, '.');
    keepers_notify(keepers, "WATCHDOG=1");
}

void keepers_notify(const struct keepers *keepers, const char *text)
{
    if (keepers->notify >= 0)
        sendto(keepers->notify, text, strlen(text), MSG_NOSIGNAL,
               (const struct sockaddr *)&keepers->notify_address, keepers->notify_length);
}

void keepers_disarm(const struct keepers *keepers)
{
    tell_watchdog(keepers, 'V');
}

void keepers_close(const struct keepers *keepers)
{
    if (keepers->watchdog >= 0)
        close(keepers->watchdog);
    if (keepers->notify >= 0)
        close(keepers->notify);
}

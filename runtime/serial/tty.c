#include "runtime/serial/tty.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <termios.h>
#include <unistd.h>

static const struct {
    uint32_t baud;
    speed_t speed;
} rates[] = {
    {9600, B9600},       {19200, B19200},     {38400, B38400},     {57600, B57600},
    {115200, B115200},   {230400, B230400},   {460800, B460800},   {921600, B921600},
    {1000000, B1000000}, {1500000, B1500000}, {2000000, B2000000}, {3000000, B3000000},
};

static speed_t speed_of(uint32_t baud)
{
    for (size_t i = 0; i < COUNT_OF(rates); i++)
        if (rates[i].baud == baud)
            return rates[i].speed;
    return B0;
}

bool tty_check_baud(uint32_t baud, struct error *error)
{
    return speed_of(baud) != B0 ||
           FAIL(error, "--baud: %u is no standard rate, such as 115200 or 921600", baud);
}

bool tty_set_up(int tty, const char *path, uint32_t baud, struct error *error)
{
    struct termios mode;
    if (tcgetattr(tty, &mode) != 0)
        return FAIL(error, "%s is no serial port", path);
    if (flock(tty, LOCK_EX | LOCK_NB) != 0)
        return FAIL(error, "%s is in use by another program", path);
    cfmakeraw(&mode);
    mode.c_iflag = IGNBRK;
    mode.c_cflag = CS8 | CREAD | CLOCAL;
    return (cfsetspeed(&mode, speed_of(baud)) == 0 && tcsetattr(tty, TCSANOW, &mode) == 0) ||
           FAIL(error, "cannot set %s to %u baud: %s", path, baud, strerror(errno));
}

int tty_open(const char *path, uint32_t baud, struct error *error)
{
    int tty = open(path, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (tty < 0) {
        error_set(error, "cannot open %s: %s%s", path, strerror(errno),
                  errno == EACCES ? "; join its group, usually dialout" : "");
    } else if (!tty_set_up(tty, path, baud, error)) {
        close(tty);
        return -1;
    }
    return tty;
}

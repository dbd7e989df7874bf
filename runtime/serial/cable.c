#include "runtime/serial/cable.h"

#include "runtime/serial/tty.h"

#include <errno.h>
#include <unistd.h>

// With frames on their way, and without.
enum { BUSY_MILLISECONDS = 25, IDLE_MILLISECONDS = 250 };

void cable_open(struct cable *cable, enum side side)
{
    cable->tty = -1;
    cable->out = buffer_make(NULL, cable->out_bytes, sizeof cable->out_bytes);
    line_open(&cable->line, side);
}

static void unplug(struct cable *cable)
{
    if (cable->tty >= 0)
        close(cable->tty);
    cable->tty = -1;
    buffer_clear(&cable->out);
}

// Returns whether the port took something, and all that there was.
static bool write_out(struct cable *cable)
{
    if (cable->tty < 0 || cable->out.size == 0)
        return false;
    ssize_t size = write(cable->tty, cable->out.bytes, cable->out.size);
    if (size < 0 && errno != EAGAIN && errno != EINTR)
        unplug(cable);
    buffer_drop(&cable->out, (size_t)GREATER(size, 0));
    return size > 0 && cable->out.size == 0;
}

void cable_close(struct cable *cable)
{
    line_say_bye(&cable->line, &cable->out);
    write_out(cable);
    unplug(cable);
}

int cable_interest(const struct cable *cable, struct pollfd polls[CABLE_POLLS], double now)
{
    polls[0] = (struct pollfd){cable->tty, cable->out.size ? POLLIN | POLLOUT : POLLIN, 0};
    line_interest(&cable->line, polls + 1);
    return line_is_up(&cable->line, now) && !line_is_flushed(&cable->line) ? BUSY_MILLISECONDS
                                                                           : IDLE_MILLISECONDS;
}

struct span cable_receive(struct cable *cable, const struct pollfd polls[CABLE_POLLS], double now)
{
    line_advance(&cable->line, polls + 1, now);
    if (!(polls[0].revents & ~POLLOUT))
        return span_of("");
    ssize_t size = read(cable->tty, cable->text, sizeof cable->text);
    if (size == 0 || (size < 0 && (errno != EAGAIN || polls[0].revents & (POLLHUP | POLLERR))))
        unplug(cable);
    size_t first_text = 0, end = (size_t)GREATER(size, 0);
    for (size_t i = 0; i < end; i++) {
        bool was_up = line_is_up(&cable->line, now);
        line_receive(&cable->line, cable->text[i], now);
        if (was_up || line_is_up(&cable->line, now))
            first_text = i + 1;
    }
    return span_slice((struct span){cable->text, end}, first_text, end);
}

void cable_send(struct cable *cable, double now)
{
    while (cable->tty >= 0) {
        line_transmit(&cable->line, &cable->out, now);
        if (!write_out(cable))
            return;
    }
}

void cable_replug(struct cable *cable, const char *path, uint32_t baud, double now)
{
    if (cable->tty >= 0 || (now - cable->sought_at) * 1000 < IDLE_MILLISECONDS)
        return;
    struct error unused;
    cable->tty = tty_open(path, baud, &unused);
    cable->sought_at = now;
}

#include "runtime/watch/link.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

// Room for one descriptor beside a packet.
union passenger {
    char bytes[CMSG_LEN(sizeof(int))];
    struct cmsghdr header;
};

const char *health_name(enum health health)
{
    static const char *const names[] = {
        [HEALTH_LOADING] = "loading",       [HEALTH_OK] = "ok",
        [HEALTH_RECOVERING] = "recovering", [HEALTH_DEGRADED] = "degraded",
        [HEALTH_FAILED] = "failed",         [HEALTH_STOPPING] = "stopping",
    };
    return names[health];
}

static bool send_with(int link, struct iovec packet, int descriptor)
{
    struct msghdr message = {.msg_iov = &packet, .msg_iovlen = 1};
    union passenger passenger = {0};
    if (descriptor >= 0) {
        passenger.header.cmsg_len = sizeof passenger.bytes;
        passenger.header.cmsg_level = SOL_SOCKET;
        passenger.header.cmsg_type = SCM_RIGHTS;
        memcpy(passenger.bytes + CMSG_LEN(0), &descriptor, sizeof descriptor);
        message.msg_control = &passenger;
        message.msg_controllen = sizeof passenger.bytes;
    }
    return sendmsg(link, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

static ssize_t receive_with(int link, struct iovec packet, int *descriptor)
{
    union passenger passenger = {0};
    struct msghdr message = {
        .msg_iov = &packet,
        .msg_iovlen = 1,
        .msg_control = &passenger,
        .msg_controllen = sizeof passenger.bytes,
    };
    ssize_t length = recvmsg(link, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    *descriptor = -1;
    if (length >= 0 && message.msg_controllen == sizeof passenger.bytes)
        memcpy(descriptor, passenger.bytes + CMSG_LEN(0), sizeof *descriptor);
    return length;
}

// Only settings are long, so the others leave out the rest of their union.
static size_t report_bytes(const struct report *report)
{
    _Static_assert(sizeof report->loaded <= sizeof report->text, "text is the next longest");
    return report->kind == REPORT_SETTINGS ? sizeof *report
                                           : offsetof(struct report, text) + sizeof report->text;
}

void link_report(int link, const struct report *report)
{
    send(link, report, report_bytes(report), MSG_NOSIGNAL);
}

void link_ready(int link, const struct offer *offer)
{
    struct report report = {.kind = REPORT_READY};
    if (offer)
        report.offer = *offer;
    link_report(link, &report);
}

void link_say(int link, enum report_kind kind, const char *text)
{
    struct report report = {.kind = kind};
    snprintf(report.text, sizeof report.text, "%s", text);
    link_report(link, &report);
}

int link_ask(int link, enum errand_kind kind, const char *argument)
{
    struct report report = {.kind = REPORT_ASK, .errand = kind};
    int ends[2];
    if (snprintf(report.text, sizeof report.text, "%s", argument) >= (int)sizeof report.text ||
        pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    bool sent = fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0 &&
                send_with(link, (struct iovec){&report, report_bytes(&report)}, ends[1]);
    close(ends[1]);
    if (!sent)
        close(ends[0]);
    return sent ? ends[0] : -1;
}

void link_ask_serial(int link)
{
    struct report report = {.kind = REPORT_ASK_SERIAL};
    send_with(link, (struct iovec){&report, report_bytes(&report)}, -1);
}

bool link_read_report(int link, struct report *report, int *descriptor)
{
    ssize_t length = receive_with(link, (struct iovec){report, sizeof *report}, descriptor);
    if (length < (ssize_t)sizeof report->kind || (size_t)length != report_bytes(report)) {
        if (*descriptor >= 0)
            close(*descriptor);
        return false;
    }
    if (report->kind != REPORT_SETTINGS)
        report->text[sizeof report->text - 1] = '\0';
    return true;
}

bool link_write_status(int link, const struct status *status, int descriptor)
{
    struct status packet = *status;
    return send_with(link, (struct iovec){&packet, sizeof packet}, descriptor);
}

bool link_read_status(int link, struct status *status, int *descriptor)
{
    ssize_t length = receive_with(link, (struct iovec){status, sizeof *status}, descriptor);
    if (length < 0 && errno == EAGAIN)
        return false;
    if (length <= 0)
        _Exit(EXIT_FAILURE);
    return true;
}

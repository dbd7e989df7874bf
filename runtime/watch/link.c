#include "runtime/watch/link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

// Room for one descriptor beside a packet.
union passenger {
    char bytes[CMSG_SPACE(sizeof(int))];
    struct cmsghdr header;
};

const char *health_name(enum health health)
{
    static const char *const names[] = {
        [HEALTH_LOADING] = "loading",       [HEALTH_OK] = "ok",
        [HEALTH_RECOVERING] = "recovering", [HEALTH_DEGRADED] = "degraded",
        [HEALTH_FAILED] = "failed",
    };
    return names[health];
}

void link_ready(int link, const struct offer *offer)
{
    struct report report = {.ready = true};
    if (offer)
        report.offer = *offer;
    send(link, &report, sizeof report, MSG_NOSIGNAL);
}

void link_fail(int link, const struct error *error)
{
    struct report report = {.error = *error};
    send(link, &report, sizeof report, MSG_NOSIGNAL);
}

bool link_read_report(int link, struct report *report)
{
    if (recv(link, report, sizeof *report, MSG_DONTWAIT) != sizeof *report)
        return false;
    report->offer.device[sizeof report->offer.device - 1] = '\0';
    report->error.text[sizeof report->error.text - 1] = '\0';
    return true;
}

bool link_write_status(int link, const struct status *status, int channel)
{
    struct status packet = *status;
    struct msghdr message = {.msg_iov = &(struct iovec){&packet, sizeof packet}, .msg_iovlen = 1};
    union passenger passenger = {0};
    if (channel >= 0) {
        passenger.header.cmsg_len = CMSG_LEN(sizeof channel);
        passenger.header.cmsg_level = SOL_SOCKET;
        passenger.header.cmsg_type = SCM_RIGHTS;
        memcpy(passenger.bytes + CMSG_LEN(0), &channel, sizeof channel);
        message.msg_control = &passenger;
        message.msg_controllen = sizeof passenger;
    }
    return sendmsg(link, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

bool link_read_status(int link, struct status *status, int *channel)
{
    union passenger passenger = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){status, sizeof *status},
        .msg_iovlen = 1,
        .msg_control = &passenger,
        .msg_controllen = sizeof passenger,
    };
    *channel = -1;
    ssize_t length = recvmsg(link, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (length < 0 && errno == EAGAIN)
        return false;
    if (length <= 0)
        _Exit(EXIT_FAILURE);
    if (message.msg_controllen >= CMSG_LEN(sizeof *channel))
        memcpy(channel, passenger.bytes + CMSG_LEN(0), sizeof *channel);
    return true;
}

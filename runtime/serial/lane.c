#include "runtime/serial/lane.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

_Static_assert(LANE_WINDOW == 32, "a STATE has a bit for each frame of the window");

enum {
    FRAMES_PER_POLL = 8,
    // Little, so that the front sees the line's own pace and writes fewer, longer events.
    BOARD_SOCKET_BYTES = 4096,
};

// Seconds before an unanswered poll is repeated. On a busy line its answer may only be queued.
static const double POLL_AGAIN_QUIET = 0.1, POLL_AGAIN_BUSY = 1;

static uint8_t in_flight(const struct lane *lane)
{
    return (uint8_t)(lane->next - lane->oldest);
}

static struct frame *first_incoming(struct lane *lane)
{
    return &lane->incoming[lane->expected % LANE_WINDOW];
}

static void pass_incoming(struct lane *lane)
{
    first_incoming(lane)->kind = 0;
    lane->expected++;
    lane->written = 0;
}

static void queue(struct lane *lane, const struct frame *frame)
{
    lane->outgoing[lane->next % LANE_WINDOW].frame = *frame;
    lane->outgoing[lane->next % LANE_WINDOW].frame.number = lane->next;
    lane->outgoing[lane->next++ % LANE_WINDOW].due = true;
}

static void connect_to(struct lane *lane, int socket)
{
    lane->socket = socket;
    lane->connected = socket >= 0;
    lane->owes_close = lane->awaits_close = true;
    lane->readable = lane->ended = false;
}

static void disconnect(struct lane *lane)
{
    if (lane->connected)
        close(lane->socket);
    lane->connected = false;
}

bool lane_is_free(const struct lane *lane)
{
    return !lane->owes_close && !lane->awaits_close && in_flight(lane) < LANE_WINDOW;
}

void lane_dial(struct lane *lane, int socket, const struct frame *opening)
{
    connect_to(lane, socket);
    queue(lane, opening);
}

static bool is_opening(const struct frame *frame)
{
    return frame->kind == FRAME_OPEN || frame->kind == FRAME_OPEN_CONTROL;
}

int lane_accept(struct lane *lane, struct frame *opening)
{
    if (!is_opening(first_incoming(lane)) || lane->owes_close)
        return -1;
    *opening = *first_incoming(lane);
    pass_incoming(lane);
    int ends[2] = {-1, -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0)
        setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){BOARD_SOCKET_BYTES}, sizeof(int));
    connect_to(lane, ends[0]);
    lane_advance(lane, 0);
    return ends[1];
}

void lane_reset(struct lane *lane)
{
    disconnect(lane);
    memset(lane, 0, sizeof *lane);
}

// Receiving

// Returns false while the socket is full. What a socket that has gone cannot take is dropped.
static bool write_out(struct lane *lane, const struct frame *frame)
{
    ssize_t size = send(lane->socket, frame->payload + lane->written, frame->size - lane->written,
                        MSG_NOSIGNAL);
    if (size < 0)
        return errno != EAGAIN;
    lane->written += (uint16_t)size;
    return lane->written == frame->size;
}

static void deliver(struct lane *lane)
{
    for (const struct frame *frame; (frame = first_incoming(lane))->kind && !is_opening(frame);) {
        if (frame->kind == FRAME_DATA && lane->connected && !write_out(lane, frame))
            return;
        if (frame->kind == FRAME_END && lane->connected)
            shutdown(lane->socket, SHUT_WR);
        if (frame->kind == FRAME_CLOSE) {
            disconnect(lane);
            lane->awaits_close = false;
        }
        pass_incoming(lane);
    }
}

struct pollfd lane_interest(const struct lane *lane)
{
    bool blocked = lane->incoming[lane->expected % LANE_WINDOW].kind == FRAME_DATA;
    if (!lane->connected || (lane->readable && !blocked))
        return (struct pollfd){.fd = -1};
    bool listens = !lane->readable && !lane->ended;
    return (struct pollfd){lane->socket, (listens ? POLLIN : 0) | (blocked ? POLLOUT : 0), 0};
}

void lane_advance(struct lane *lane, short events)
{
    if (lane->ended && events & (POLLHUP | POLLERR))
        disconnect(lane);
    lane->readable |= !lane->ended && events & (POLLIN | POLLHUP | POLLERR);
    deliver(lane);
}

// `held` has a bit for each frame from `taken` on that had come when the far end heard `poll`.
static void take_state(struct lane *lane, uint8_t taken, uint32_t poll, uint32_t held)
{
    if ((uint8_t)(taken - lane->oldest) > in_flight(lane))
        return;
    lane->oldest = taken;
    for (uint8_t i = 0; i < in_flight(lane); i++)
        if (!(held >> i & 1) &&
            (int32_t)(poll - lane->outgoing[(taken + i) % LANE_WINDOW].polls) > 0)
            lane->outgoing[(taken + i) % LANE_WINDOW].due = true;
}

void lane_take(struct lane *lane, const struct frame *frame)
{
    uint32_t poll, held;
    if (frame->kind == FRAME_POLL && frame->size == sizeof poll) {
        memcpy(&lane->poll_heard, frame->payload, sizeof poll);
        lane->owes_state = true;
    } else if (frame->kind == FRAME_STATE && frame_get_pair(frame, &poll, &held)) {
        take_state(lane, frame->number, poll, held);
    } else if (frame->kind >= FRAME_OPEN && frame->kind <= FRAME_CLOSE &&
               (uint8_t)(frame->number - lane->expected) < LANE_WINDOW &&
               !lane->incoming[frame->number % LANE_WINDOW].kind) {
        lane->incoming[frame->number % LANE_WINDOW] = *frame;
        deliver(lane);
    }
}

// Sending

static struct frame give_state(struct lane *lane)
{
    uint32_t held = 0;
    for (uint32_t i = 0; i < LANE_WINDOW; i++)
        held |= (uint32_t)(lane->incoming[(lane->expected + i) % LANE_WINDOW].kind != 0) << i;
    struct frame frame = frame_of_pair(FRAME_STATE, lane->poll_heard, held);
    frame.number = lane->expected;
    lane->owes_state = false;
    return frame;
}

static struct frame give_poll(struct lane *lane, double now)
{
    lane->polls++;
    lane->polled_at = now;
    lane->unpolled_frames = 0;
    struct frame frame = {.size = sizeof lane->polls, .kind = FRAME_POLL};
    memcpy(frame.payload, &lane->polls, sizeof lane->polls);
    return frame;
}

// Only when the line can take a frame, so that each is as full as may be.
static void read_in(struct lane *lane)
{
    if (lane->connected && lane->readable) {
        struct frame frame = {.kind = FRAME_DATA};
        ssize_t size = recv(lane->socket, frame.payload, sizeof frame.payload, 0);
        lane->readable = size > 0;
        lane->ended = size == 0;
        frame.size = (uint16_t)GREATER(size, 0);
        if (size >= 0)
            queue(lane, lane->ended ? &(struct frame){.kind = FRAME_END} : &frame);
        else if (errno != EAGAIN)
            disconnect(lane);
    }
    if (!lane->connected && lane->owes_close) {
        queue(lane, &(struct frame){.kind = FRAME_CLOSE});
        lane->owes_close = false;
    }
}

static bool give_due(struct lane *lane, struct frame *frame)
{
    for (uint8_t number = lane->oldest; number != lane->next; number++) {
        if (!lane->outgoing[number % LANE_WINDOW].due)
            continue;
        lane->outgoing[number % LANE_WINDOW].due = false;
        lane->outgoing[number % LANE_WINDOW].polls = lane->polls;
        *frame = lane->outgoing[number % LANE_WINDOW].frame;
        lane->unpolled_frames++;
        return true;
    }
    return false;
}

bool lane_give(struct lane *lane, struct frame *frame, bool line_is_quiet, double now)
{
    if (lane->owes_state) {
        *frame = give_state(lane);
        return true;
    }
    if (lane_is_flushed(lane))
        lane->polled_at = now - POLL_AGAIN_QUIET;
    if (lane->unpolled_frames < FRAMES_PER_POLL) {
        if (in_flight(lane) < LANE_WINDOW)
            read_in(lane);
        if (give_due(lane, frame))
            return true;
        bool held_up = lane->unpolled_frames && in_flight(lane) == LANE_WINDOW;
        double wait = line_is_quiet ? POLL_AGAIN_QUIET : POLL_AGAIN_BUSY;
        if (lane_is_flushed(lane) || (!held_up && now - lane->polled_at < wait))
            return false;
    }
    *frame = give_poll(lane, now);
    return true;
}

// One end of a lane, which joins a socket here to a socket at the far end of a serial line.
//
// A line loses frames but never reorders them. So the sender follows its frames with a POLL, and
// whatever the answer lacks of those sent before it is lost for certain: no timer has to guess at
// the line's speed, and nothing is sent twice in vain. The window moves on only as the far socket
// takes the bytes, so a client that stalls holds up its own lane alone.
#pragma once

#include "runtime/serial/frame.h"

#include <poll.h>

// Zero is a free lane. Its frames are numbered on from one connection to the next.
struct lane {
    bool connected; // to `socket`
    int socket;
    bool readable, ended;
    bool owes_close, awaits_close;

    uint8_t oldest, next; // the frames between these have not been taken at the far end
    uint32_t polls, unpolled_frames;
    double polled_at;
    struct {
        struct frame frame;
        uint32_t polls; // that went before its latest sending
        bool due;
    } outgoing[LANE_WINDOW];

    uint8_t expected;
    uint16_t written; // of that frame's payload, to the socket
    bool owes_state;
    uint32_t poll_heard;
    struct frame incoming[LANE_WINDOW]; // of kind 0 where none has come
};

bool lane_is_free(const struct lane *lane);

// Whether the far end has taken everything.
static inline bool lane_is_flushed(const struct lane *lane)
{
    return lane->oldest == lane->next;
}

// The bridge's end: gives a free lane a non-blocking socket, and tells the board with `opening`.
void lane_dial(struct lane *lane, int socket, const struct frame *opening);

// The board's end: returns the socket of a new client and the frame that opened it, or -1.
int lane_accept(struct lane *lane, struct frame *opening);

// Closes the socket and forgets everything, as both ends do when a session ends.
void lane_reset(struct lane *lane);

struct pollfd lane_interest(const struct lane *lane);
void lane_advance(struct lane *lane, short events);

void lane_take(struct lane *lane, const struct frame *frame);

// The frame that the lane would send now, if any. `line_is_quiet` makes it poll sooner.
bool lane_give(struct lane *lane, struct frame *frame, bool line_is_quiet, double now);

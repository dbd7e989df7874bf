// One end of a framed serial line: a session, and the lanes that it carries.
//
// The bridge says HELLO twice a second with a random number, and the board answers with one of its
// own. The two make the key that seals all other frames. While both numbers stand the session goes
// on, over any break in the cable; a new one means that the far end has lost it.
#pragma once

#include "runtime/serial/lane.h"

enum side { SIDE_BRIDGE, SIDE_BOARD };

struct line {
    enum side side;
    uint32_t numbers[2]; // by side; the board's is 0 while there is no session
    double heard_at, greeted_at, data_at;
    bool owes_welcome;
    uint32_t turn;       // the lane that sends next
    uint32_t lane_count; // no later lane has been used in this session
    struct frame_reader reader;
    struct lane lanes[LANES_MAX];
};

// `line` is zeroed.
void line_open(struct line *line, enum side side);

static inline bool line_has_session(const struct line *line)
{
    return line->numbers[SIDE_BOARD] != 0;
}

// Whether the far end has been heard lately. Only then are frames sent, but for HELLO.
bool line_is_up(const struct line *line, double now);

// Whether the far end has taken all that the sockets have said.
bool line_is_flushed(const struct line *line);

// Returns NULL if every lane is in use.
struct lane *line_free_lane(struct line *line);

void line_interest(const struct line *line, struct pollfd polls[LANES_MAX]);
void line_advance(struct line *line, const struct pollfd polls[LANES_MAX], double now);

// Bytes from the port, and for it: whole frames, while `out` has room for them.
void line_receive(struct line *line, char byte, double now);
void line_transmit(struct line *line, struct buffer *out, double now);

// Ends the session at both ends.
void line_say_bye(struct line *line, struct buffer *out);

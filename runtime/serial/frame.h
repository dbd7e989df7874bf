// The checksummed frames of a serial line. docs/console.md gives their layout.
#pragma once

#include "runtime/base/limits.h"
#include "runtime/text/buffer.h"

enum frame_kind {
    // Of the line. These are sealed with no key, since they settle it.
    FRAME_HELLO = 1,
    FRAME_WELCOME,
    // Of a session, and never sent again.
    FRAME_BYE,
    FRAME_POLL,
    FRAME_STATE,
    // Of a lane: numbered, and sent until they arrive.
    FRAME_OPEN,         // a client of the ordinary socket, or of TCP with the key that it must show
    FRAME_OPEN_CONTROL, // a client of the control socket
    FRAME_DATA,
    FRAME_END,   // the sender's socket has no more to say, and may still listen
    FRAME_CLOSE, // it is gone
};

struct frame {
    uint16_t size; // of the payload
    uint8_t kind, lane, number;
    char payload[FRAME_PAYLOAD_MAX];
};

enum {
    FRAME_HEAD_BYTES = 3,
    FRAME_SEAL_BYTES = 4,
    FRAME_BYTES_MAX = FRAME_HEAD_BYTES + FRAME_PAYLOAD_MAX + FRAME_SEAL_BYTES,
    FRAME_WIRE_BYTES_MAX = FRAME_BYTES_MAX + FRAME_BYTES_MAX / 254 + 2, // stuffed and ended
};

// `key` belongs to one direction of one session: under any other, the frame reads as noise.
void frame_write(struct buffer *out, const struct frame *frame, uint32_t key);

// Zero is a reader that has seen nothing.
struct frame_reader {
    size_t size; // one past the array's once the frame is too long
    uint8_t wire[FRAME_WIRE_BYTES_MAX];
};

// Returns true if this byte ends a sound frame.
bool frame_read(struct frame_reader *reader, uint8_t byte, uint32_t key, struct frame *frame);

// A payload of two numbers, as the frames that steer a line have.
struct frame frame_of_pair(enum frame_kind kind, uint32_t first, uint32_t second);
bool frame_get_pair(const struct frame *frame, uint32_t *first, uint32_t *second);

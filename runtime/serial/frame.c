// A zero byte ends each frame, and consistent overhead byte stuffing (Cheshire and Baker, 1999)
// keeps zeros out of it. So a damaged frame costs only itself, or the next too if its zero is hit.
#include "runtime/serial/frame.h"

#include <nmmintrin.h>

// With the top bit flipped, a user's text is no text to whatever else may come to read the line:
// the console, a boot menu, a login.
enum { DISGUISE = 0x80, RUN_MAX = 0xff };

// CRC-32C, with the key in its start value.
static uint32_t seal_of(const uint8_t *bytes, size_t size, uint32_t key)
{
    uint32_t crc = bytes[0] == FRAME_HELLO || bytes[0] == FRAME_WELCOME ? ~0U : ~key;
    for (size_t i = 0; i < size; i++)
        crc = _mm_crc32_u8(crc, bytes[i]);
    return ~crc;
}

void frame_write(struct buffer *out, const struct frame *frame, uint32_t key)
{
    uint8_t plain[FRAME_BYTES_MAX] = {frame->kind, frame->lane, frame->number};
    size_t size = FRAME_HEAD_BYTES + frame->size;
    memcpy(plain + FRAME_HEAD_BYTES, frame->payload, frame->size);
    uint32_t seal = seal_of(plain, size, key);
    memcpy(plain + size, &seal, sizeof seal);

    uint8_t wire[FRAME_WIRE_BYTES_MAX];
    size_t run = 0, end = 1; // wire[run] will say how far it is to the next zero
    for (size_t i = 0; i < size + FRAME_SEAL_BYTES; i++) {
        uint8_t byte = plain[i] ^ DISGUISE;
        if (byte)
            wire[end++] = byte;
        if (!byte || end - run == RUN_MAX) {
            wire[run] = (uint8_t)(end - run);
            run = end++;
        }
    }
    wire[run] = (uint8_t)(end - run);
    wire[end++] = 0;
    buffer_add(out, (struct span){(const char *)wire, end});
}

// In place. Returns the new size, or 0 if a run reaches past the end.
static size_t unstuff(uint8_t *bytes, size_t size)
{
    size_t end = 0;
    for (size_t at = 0; at < size;) {
        size_t run = bytes[at];
        if (run > size - at)
            return 0;
        for (size_t i = 1; i < run; i++)
            bytes[end++] = bytes[at + i] ^ DISGUISE;
        at += run;
        if (run < RUN_MAX && at < size)
            bytes[end++] = DISGUISE;
    }
    return end;
}

bool frame_read(struct frame_reader *reader, uint8_t byte, uint32_t key, struct frame *frame)
{
    uint8_t *bytes = reader->wire;
    if (byte) {
        if (reader->size < sizeof reader->wire)
            bytes[reader->size] = byte;
        reader->size = LESSER(reader->size, sizeof reader->wire) + 1;
        return false;
    }
    size_t size = reader->size <= sizeof reader->wire ? unstuff(bytes, reader->size) : 0;
    reader->size = 0;
    if (size < FRAME_HEAD_BYTES + FRAME_SEAL_BYTES || size > FRAME_BYTES_MAX)
        return false;
    size -= FRAME_SEAL_BYTES;
    uint32_t seal = seal_of(bytes, size, key);
    if (memcmp(bytes + size, &seal, sizeof seal) != 0)
        return false;
    *frame = (struct frame){(uint16_t)(size - FRAME_HEAD_BYTES), bytes[0], bytes[1], bytes[2], ""};
    memcpy(frame->payload, bytes + FRAME_HEAD_BYTES, frame->size);
    return true;
}

struct frame frame_of_pair(enum frame_kind kind, uint32_t first, uint32_t second)
{
    uint32_t pair[] = {first, second};
    struct frame frame = {.size = sizeof pair, .kind = (uint8_t)kind};
    memcpy(frame.payload, pair, sizeof pair);
    return frame;
}

bool frame_get_pair(const struct frame *frame, uint32_t *first, uint32_t *second)
{
    memcpy(first, frame->payload, sizeof *first);
    memcpy(second, frame->payload + sizeof *first, sizeof *second);
    return frame->size == sizeof *first + sizeof *second;
}

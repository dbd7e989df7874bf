#include "runtime/serial/line.h"

#include "runtime/base/random.h"

// Seconds.
static const double HELLO_EVERY = 0.5;
static const double QUIET_AFTER = 0.04; // with no data for the port

static uint32_t fresh_number(void)
{
    uint32_t number = 0;
    while (!number)
        number = (uint32_t)random_bits();
    return number;
}

// Each direction has its own, so that an echo is noise.
static uint32_t key_from(const struct line *line, enum side sender)
{
    return line->numbers[SIDE_BRIDGE] ^ line->numbers[SIDE_BOARD] ^ sender;
}

static void end_session(struct line *line)
{
    for (uint32_t i = 0; i < line->lane_count; i++)
        lane_reset(&line->lanes[i]);
    line->lane_count = line->turn = 0;
    line->numbers[SIDE_BOARD] = 0;
    line->owes_welcome = false;
}

// The bridge takes a new number, since the board might otherwise go on with the old session.
static void give_up(struct line *line)
{
    end_session(line);
    line->numbers[SIDE_BRIDGE] = line->side == SIDE_BRIDGE ? fresh_number() : 0;
}

void line_open(struct line *line, enum side side)
{
    line->side = side;
    line->greeted_at = -HELLO_EVERY;
    give_up(line);
}

bool line_is_up(const struct line *line, double now)
{
    return line_has_session(line) && now - line->heard_at < LINE_SILENCE_SECONDS_MAX;
}

bool line_is_flushed(const struct line *line)
{
    for (const struct lane *lane = line->lanes; lane < line->lanes + line->lane_count; lane++)
        if (!lane_is_flushed(lane) || (lane->connected && lane->readable))
            return false;
    return true;
}

struct lane *line_free_lane(struct line *line)
{
    for (uint32_t i = 0; i < LANES_MAX; i++) {
        line->lane_count = GREATER(line->lane_count, i + 1);
        if (lane_is_free(&line->lanes[i]))
            return &line->lanes[i];
    }
    return NULL;
}

void line_interest(const struct line *line, struct pollfd polls[LANES_MAX])
{
    for (uint32_t i = 0; i < LANES_MAX; i++)
        polls[i] =
            i < line->lane_count ? lane_interest(&line->lanes[i]) : (struct pollfd){.fd = -1};
}

void line_advance(struct line *line, const struct pollfd polls[LANES_MAX], double now)
{
    for (uint32_t i = 0; i < line->lane_count; i++)
        lane_advance(&line->lanes[i], polls[i].revents);
    if (line_has_session(line) && now - line->heard_at > LINE_BREAK_SECONDS_MAX)
        give_up(line);
}

static bool take_greeting(struct line *line, const struct frame *frame)
{
    uint32_t bridge, board;
    if (!frame_get_pair(frame, &bridge, &board) || !bridge)
        return false;
    if (line->side == SIDE_BOARD && frame->kind == FRAME_HELLO) {
        board = bridge == line->numbers[SIDE_BRIDGE] ? line->numbers[SIDE_BOARD] : fresh_number();
    } else if (line->side != SIDE_BRIDGE || frame->kind != FRAME_WELCOME || !board ||
               bridge != line->numbers[SIDE_BRIDGE]) {
        return false;
    }
    if (board != line->numbers[SIDE_BOARD])
        end_session(line);
    line->numbers[SIDE_BRIDGE] = bridge;
    line->numbers[SIDE_BOARD] = board;
    line->owes_welcome = line->side == SIDE_BOARD;
    return true;
}

// Returns whether it shows the far end to be there.
static bool take(struct line *line, const struct frame *frame)
{
    if (frame->kind == FRAME_HELLO || frame->kind == FRAME_WELCOME)
        return take_greeting(line, frame);
    if (!line_has_session(line) || frame->lane >= LANES_MAX)
        return false;
    if (frame->kind == FRAME_BYE) {
        give_up(line);
        return false;
    }
    line->lane_count = GREATER(line->lane_count, frame->lane + 1U);
    lane_take(&line->lanes[frame->lane], frame);
    return true;
}

void line_receive(struct line *line, char byte, double now)
{
    struct frame frame;
    if (frame_read(&line->reader, (uint8_t)byte, key_from(line, !line->side), &frame) &&
        take(line, &frame))
        line->heard_at = now;
}

static bool has_room(const struct buffer *out)
{
    return out->capacity - out->size > FRAME_WIRE_BYTES_MAX;
}

// The zero parts it from any text or noise that went before.
static void put_apart(const struct line *line, struct buffer *out, enum frame_kind kind)
{
    struct frame frame = frame_of_pair(kind, line->numbers[SIDE_BRIDGE], line->numbers[SIDE_BOARD]);
    buffer_add(out, (struct span){"", 1});
    frame_write(out, &frame, key_from(line, line->side));
}

void line_transmit(struct line *line, struct buffer *out, double now)
{
    if (out->size)
        line->data_at = now; // the port is still at work
    bool owes_hello = line->side == SIDE_BRIDGE && now - line->greeted_at >= HELLO_EVERY;
    if ((owes_hello || line->owes_welcome) && has_room(out)) {
        put_apart(line, out, owes_hello ? FRAME_HELLO : FRAME_WELCOME);
        line->greeted_at = now;
        line->owes_welcome = false;
    }
    // The lanes take turns, a frame each, until none has more.
    for (uint32_t idle = 0; idle < line->lane_count && line_is_up(line, now) && has_room(out);) {
        struct frame frame;
        uint32_t lane = line->turn;
        line->turn = (lane + 1) % line->lane_count;
        if (!lane_give(&line->lanes[lane], &frame, now - line->data_at >= QUIET_AFTER, now)) {
            idle++;
            continue;
        }
        idle = 0;
        frame.lane = (uint8_t)lane;
        frame_write(out, &frame, key_from(line, line->side));
        if (frame.kind >= FRAME_OPEN)
            line->data_at = now;
    }
}

void line_say_bye(struct line *line, struct buffer *out)
{
    if (line_has_session(line)) {
        buffer_clear(out);
        put_apart(line, out, FRAME_BYE);
    }
    give_up(line);
}

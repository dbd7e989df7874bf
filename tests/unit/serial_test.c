// Two ends of a line, joined by a simulated cable of 115200 baud on a simulated clock.
#include "runtime/serial/line.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    BYTES_PER_SECOND = 11520,
    TICK_BYTES = 64,
    QUEUE_BYTES = 4096, // of a tty in the kernel
    STREAMS_MAX = 8,
};

static unsigned short seed[3];

static uint32_t draw(uint32_t bound)
{
    return (uint32_t)(erand48(seed) * bound);
}

// A client's socket at one end, and the bytes that it has yet to write and has read.
struct talker {
    int socket;
    size_t to_write, written, read;
    bool deaf, ended;
};

static struct end {
    struct line line;
    struct buffer out, queue;
    char out_bytes[1024], queue_bytes[QUEUE_BYTES];
    size_t wire_bytes;
    struct talker talkers[STREAMS_MAX];
} ends[2];

static struct {
    double now;
    uint32_t bad_one_in; // bytes; 0 for a clean line
    bool unplugged;
    bool turns_away; // whoever opens a lane
} cable;

// Every value, zero included, in an order that tells streams and places apart.
static char byte_at(size_t stream, size_t place)
{
    return (char)((place * 2654435761U + stream * 40503U) >> 13);
}

static void talk(struct talker *talker, size_t stream)
{
    char bytes[1024];
    size_t count = LESSER(sizeof bytes, talker->to_write - talker->written);
    for (size_t i = 0; i < count; i++)
        bytes[i] = byte_at(stream, talker->written + i);
    ssize_t size = count ? send(talker->socket, bytes, count, MSG_NOSIGNAL) : 0;
    talker->written += (size_t)GREATER(size, 0);
    size = talker->deaf ? -1 : read(talker->socket, bytes, sizeof bytes);
    talker->ended |= size == 0;
    for (ssize_t i = 0; i < size; i++)
        assert_int_equal(bytes[i], byte_at(stream, talker->read++));
}

static void hang_up(struct talker *talker)
{
    if (talker->socket >= 0)
        close(talker->socket);
    *talker = (struct talker){.socket = -1};
}

static void carry(struct end *from, struct end *to)
{
    size_t size = LESSER(from->out.size, from->queue.capacity - from->queue.size);
    buffer_add(&from->queue, span_slice(buffer_span(&from->out), 0, size));
    buffer_drop(&from->out, size);
    size = LESSER(from->queue.size, (size_t)TICK_BYTES);
    for (size_t i = 0; i < size && !cable.unplugged; i++) {
        bool bad = cable.bad_one_in && draw(cable.bad_one_in) == 0;
        char byte = (char)(from->queue.bytes[i] ^ (bad ? 1 << draw(8) : 0));
        if (!bad || draw(2))
            line_receive(&to->line, byte, cable.now);
    }
    buffer_drop(&from->queue, size);
    from->wire_bytes += size;
}

static void tick(void)
{
    cable.now += (double)TICK_BYTES / BYTES_PER_SECOND;
    for (size_t side = 0; side < COUNT_OF(ends); side++) {
        struct end *end = &ends[side];
        struct pollfd polls[LANES_MAX];
        line_interest(&end->line, polls);
        poll(polls, LANES_MAX, 0);
        line_advance(&end->line, polls, cable.now);
        for (uint32_t i = 0; i < STREAMS_MAX; i++) {
            struct frame opening;
            int socket = lane_accept(&end->line.lanes[i], &opening);
            if (socket >= 0)
                end->talkers[i].socket = socket;
            if (cable.turns_away)
                hang_up(&end->talkers[i]);
            if (end->talkers[i].socket >= 0)
                talk(&end->talkers[i], i);
        }
        line_transmit(&end->line, &end->out, cable.now);
        carry(end, &ends[!side]);
    }
}

#define RUN_UNTIL(condition)                                                                       \
    for (double deadline = cable.now + 300; !(condition); tick())                                  \
    assert_true(cable.now < deadline)

static void run_for(double seconds)
{
    double end = cable.now + seconds;
    RUN_UNTIL(cable.now >= end);
}

static struct talker *const clients = ends[SIDE_BRIDGE].talkers;
static struct talker *const servers = ends[SIDE_BOARD].talkers;

static void dial(size_t stream, size_t up, size_t down)
{
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int));
    struct lane *lane = line_free_lane(&ends[SIDE_BRIDGE].line);
    assert_ptr_equal(lane, &ends[SIDE_BRIDGE].line.lanes[stream]);
    lane_dial(lane, pair[0], &(struct frame){.kind = FRAME_OPEN});
    clients[stream] = (struct talker){.socket = pair[1], .to_write = up};
    servers[stream] = (struct talker){.socket = -1, .to_write = down};
}

static bool has_arrived(size_t stream)
{
    return clients[stream].read == servers[stream].to_write &&
           servers[stream].read == clients[stream].to_write;
}

static int plug_in(void **state)
{
    (void)state;
    memset(ends, 0, sizeof ends);
    memset(&cable, 0, sizeof cable);
    memset(seed, 7, sizeof seed);
    for (size_t side = 0; side < COUNT_OF(ends); side++) {
        struct end *end = &ends[side];
        line_open(&end->line, (enum side)side);
        end->out = buffer_make(NULL, end->out_bytes, sizeof end->out_bytes);
        end->queue = buffer_make(NULL, end->queue_bytes, sizeof end->queue_bytes);
        for (size_t i = 0; i < STREAMS_MAX; i++)
            end->talkers[i].socket = -1;
    }
    RUN_UNTIL(line_is_up(&ends[SIDE_BRIDGE].line, cable.now));
    return 0;
}

static int pull_out(void **state)
{
    (void)state;
    for (struct end *end = ends; end < ends + COUNT_OF(ends); end++) {
        line_say_bye(&end->line, &end->out);
        for (size_t i = 0; i < STREAMS_MAX; i++)
            hang_up(&end->talkers[i]);
    }
    return 0;
}

// The share of the line's rate that the streams' own bytes get, from the board to the bridge.
static double carry_streams(size_t count, size_t up, size_t down)
{
    double start = cable.now;
    for (size_t i = 0; i < count; i++)
        dial(i, up / count, down / count);
    for (size_t i = 0; i < count; i++)
        RUN_UNTIL(has_arrived(i));
    double share = (double)down / BYTES_PER_SECOND / (cable.now - start);
    printf("%zu streams, %zu bytes up, 1 in %u bad: %.1f%% of the line\n", count, up,
           cable.bad_one_in, 100 * share);
    for (size_t i = 0; i < count; i++) {
        hang_up(&clients[i]);
        RUN_UNTIL(servers[i].ended);
        hang_up(&servers[i]);
        RUN_UNTIL(lane_is_free(&ends[SIDE_BRIDGE].line.lanes[i]));
    }
    return share;
}

static void a_clean_line_loses_under_a_tenth_to_frames(void **state)
{
    (void)state;
    assert_true(carry_streams(1, 0, 200000) > 0.9);
    assert_true(carry_streams(8, 0, 200000) > 0.9);
    assert_true(carry_streams(8, 200000, 200000) > 0.9);
}

static void bytes_arrive_intact_over_a_bad_line(void **state)
{
    (void)state;
    cable.bad_one_in = 1000;
    assert_true(carry_streams(1, 0, 200000) > 0.5);
    assert_true(carry_streams(8, 0, 200000) > 0.5);
    assert_true(carry_streams(8, 200000, 200000) > 0.5);
    cable.bad_one_in = 100;
    carry_streams(3, 9000, 9000);
}

static void a_client_that_stalls_holds_up_no_other(void **state)
{
    (void)state;
    dial(0, 0, 60000);
    clients[0].deaf = true;
    dial(1, 0, 60000);
    RUN_UNTIL(has_arrived(1));
    assert_true(servers[0].written < 60000);
    clients[0].deaf = false;
    RUN_UNTIL(has_arrived(0));
}

static void a_client_that_has_finished_sending_is_still_answered(void **state)
{
    (void)state;
    dial(0, 0, 5000);
    shutdown(clients[0].socket, SHUT_WR);
    RUN_UNTIL(servers[0].ended && servers[0].written == 5000);
    hang_up(&servers[0]);
    RUN_UNTIL(clients[0].ended);
    assert_int_equal(clients[0].read, 5000);
}

static void streams_outlast_a_break_up_to_its_limit(void **state)
{
    (void)state;
    dial(0, 30000, 30000);
    run_for(1);
    cable.unplugged = true;
    run_for(LINE_BREAK_SECONDS_MAX - 2);
    assert_false(line_is_up(&ends[SIDE_BOARD].line, cable.now));
    cable.unplugged = false;
    RUN_UNTIL(has_arrived(0));

    cable.unplugged = true;
    run_for(LINE_BREAK_SECONDS_MAX + 1);
    assert_true(clients[0].ended && servers[0].ended);
    hang_up(&clients[0]);
    hang_up(&servers[0]);
    cable.unplugged = false;
    RUN_UNTIL(line_is_up(&ends[SIDE_BRIDGE].line, cable.now));
    carry_streams(1, 0, 1000);
}

static void a_restart_at_either_end_starts_a_clean_session(void **state)
{
    (void)state;
    for (size_t side = 0; side < COUNT_OF(ends); side++) {
        dial(0, 99999, 99999);
        run_for(1);
        line_open(&ends[side].line, (enum side)side);
        RUN_UNTIL(clients[0].ended && servers[0].ended);
        hang_up(&clients[0]);
        hang_up(&servers[0]);
        RUN_UNTIL(line_is_up(&ends[SIDE_BRIDGE].line, cable.now));
        carry_streams(2, 3000, 3000);
    }
}

static struct frame random_frame(void)
{
    static const uint16_t sizes[] = {0, 4, 8, 8, 246, 247, 248, 250, 251, 252, FRAME_PAYLOAD_MAX};
    struct frame frame = {draw(2) ? sizes[draw(COUNT_OF(sizes))] : draw(FRAME_PAYLOAD_MAX),
                          draw(FRAME_CLOSE + 3), draw(8) ? draw(3) : draw(256), draw(256), ""};
    uint32_t mask = draw(2) ? 0xff : draw(2) ? 0x7f : 0x81; // some with no zero, some with many
    for (size_t i = 0; i < frame.size; i++)
        frame.payload[i] = (char)(draw(256) & mask);
    return frame;
}

// Returns how many frames it held; the last is left in `frame`.
static int read_frames(struct frame_reader *reader, struct span wire, uint32_t key,
                       struct frame *frame)
{
    int count = 0;
    for (size_t i = 0; i < wire.size; i++)
        count += frame_read(reader, (uint8_t)wire.bytes[i], key, frame);
    return count;
}

static void a_frame_is_laid_out_as_documented(void **state)
{
    (void)state;
    struct buffer *wire = &ends[0].out;
    buffer_clear(wire);
    frame_write(wire, &(struct frame){3, FRAME_DATA, 1, 2, "Hi\x80"}, 0x12345678);
    assert_int_equal(wire->size, 12);
    assert_memory_equal(wire->bytes, "\x06\x88\x81\x82\xc8\xe9\x05\x85\xe7\x72\x3a\x00", 12);
}

static void the_parser_takes_a_frame_whole_or_not_at_all(void **state)
{
    (void)state;
    char bytes[3 * FRAME_WIRE_BYTES_MAX];
    struct frame_reader reader = {0};
    for (int round = 0; round < 20000; round++) {
        struct frame sent = random_frame(), got;
        struct buffer wire = buffer_make(NULL, bytes, sizeof bytes);
        frame_write(&wire, &sent, 77);
        assert_int_equal(read_frames(&reader, buffer_span(&wire), 77, &got), 1);
        assert_memory_equal(&got, &sent, offsetof(struct frame, payload) + sent.size);
        bool is_keyed = sent.kind != FRAME_HELLO && sent.kind != FRAME_WELCOME;
        assert_int_equal(read_frames(&reader, buffer_span(&wire), 76, &got), !is_keyed);

        size_t at = draw((uint32_t)wire.size - 1), rest = wire.size - at;
        size_t cut = draw((uint32_t)LESSER(rest, 4U)), added = draw(4) ? draw(3) : draw(500);
        char damaged[sizeof bytes + 1];
        memcpy(damaged, bytes, at);
        for (size_t i = 0; i < added; i++)
            damaged[at + i] = (char)(draw(2) ? 0xff : draw(256));
        memcpy(damaged + at + added, bytes + at + cut, rest - cut);
        if (read_frames(&reader, (struct span){damaged, wire.size + added - cut}, 77, &got))
            assert_memory_equal(&got, &sent, offsetof(struct frame, payload) + sent.size);
    }
}

// Sound frames that make no sense, as a faulty far end might send.
static void nonsense_leaves_a_line_fit_for_the_next_session(void **state)
{
    (void)state;
    char bytes[FRAME_WIRE_BYTES_MAX];
    cable.turns_away = true;
    for (int round = 0; round < 20000; round++) {
        struct line *line = &ends[round % 2].line;
        struct frame frame = random_frame();
        if (draw(2) && frame.lane < LANES_MAX)
            frame.number = frame.kind == FRAME_STATE ? line->lanes[frame.lane].oldest + draw(3)
                                                     : line->lanes[frame.lane].expected + draw(3);
        if (frame.kind <= FRAME_BYE && draw(50))
            continue;
        struct buffer wire = buffer_make(NULL, bytes, sizeof bytes);
        frame_write(&wire, &frame, line->numbers[0] ^ line->numbers[1] ^ !line->side);
        for (size_t i = 0; i < wire.size; i++)
            line_receive(line, wire.bytes[i], cable.now);
        if (round % 16 == 0)
            tick();
    }
    line_open(&ends[SIDE_BRIDGE].line, SIDE_BRIDGE);
    RUN_UNTIL(line_is_up(&ends[SIDE_BRIDGE].line, cable.now));
    cable.turns_away = false;
    carry_streams(2, 3000, 3000);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, plug_in, pull_out)
    const struct CMUnitTest tests[] = {
        TEST(a_clean_line_loses_under_a_tenth_to_frames),
        TEST(bytes_arrive_intact_over_a_bad_line),
        TEST(a_client_that_stalls_holds_up_no_other),
        TEST(a_client_that_has_finished_sending_is_still_answered),
        TEST(streams_outlast_a_break_up_to_its_limit),
        TEST(a_restart_at_either_end_starts_a_clean_session),
        TEST(a_frame_is_laid_out_as_documented),
        TEST(the_parser_takes_a_frame_whole_or_not_at_all),
        TEST(nonsense_leaves_a_line_fit_for_the_next_session),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// One client of the front, with the test as its engine, its watch and its clock.
#include "runtime/front/routes.h"
#include "runtime/gguf/gguf.h"

#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#define MODEL "tests/data/tiny/qwen35-had2-tied.PQ2_0.gguf"
#define STREAM "{\"prompt\":\"xy\",\"stream\":true,\"stop\":\"!\"}"
#define WHOLE "{\"prompt\":\"xy\"}"

static struct rig {
    struct arena arena;
    struct served served;
    struct jobs jobs;
    struct heap transit;
    struct connection connection;
    struct reply reply;
    int client, engine; // the test's ends
    double now;
    struct order order;
    char heard[16 * KIB];
} rig;

static int set_up(void **state)
{
    (void)state;
    memset(&rig, 0, sizeof rig);
    struct error error;
    if (!served_open(&rig.served, &rig.arena, MODEL, &error))
        fail_msg("%s", error.text);
    jobs_open(&rig.jobs, &rig.arena, &rig.served);
    rig.transit = heap_take(&rig.arena, 64 * KIB);
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    connection_open(&rig.connection, ends[0], NULL, &rig.transit, 0);
    rig.client = ends[1];
    rig.engine = -1;
    return 0;
}

static void pass(double seconds)
{
    struct connection *connection = &rig.connection;
    rig.now += seconds;
    // Enough turns for a request to go out and for what came of it to go back.
    for (int turn = 0; turn < 3 && connection->state != CONNECTION_CLOSED; turn++) {
        struct pollfd client = {connection->socket, connection_interest(connection), 0};
        poll(&client, 1, 0);
        if (rig.jobs.channel >= 0)
            jobs_receive(&rig.jobs, rig.now);
        connection_advance(connection, client.revents, rig.now);
        routes_advance(&rig.served, &rig.jobs, connection, &rig.reply, rig.now);
        jobs_dispatch(&rig.jobs, rig.now);
    }
}

// Whatever a test did, the client's leaving gives all memory back.
static int tear_down(void **state)
{
    (void)state;
    shutdown(rig.client, SHUT_RDWR);
    pass(0);
    assert_int_equal(rig.connection.state, CONNECTION_CLOSED);
    assert_int_equal(rig.jobs.heap.used + rig.transit.used, 0);
    arena_free(&rig.arena);
    return 0;
}

static void say(const char *text)
{
    assert_int_equal(write(rig.client, text, strlen(text)), strlen(text));
    pass(0);
}

static void post(const char *body)
{
    char request[256];
    snprintf(request, sizeof request,
             "POST /v1/completions HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", strlen(body), body);
    say(request);
}

// What has come since the last call.
static const char *hear(void)
{
    ssize_t size = read(rig.client, rig.heard, sizeof rig.heard - 1);
    rig.heard[GREATER(size, 0)] = '\0';
    return rig.heard;
}

#define assert_holds(text, part) assert_non_null(strstr(text, part))

static void start_engine(uint32_t context)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), 0);
    rig.engine = ends[1];
    struct status status = {.health = HEALTH_OK, .offer = {.slots = 1, .context = context}};
    jobs_set_status(&rig.jobs, &status, ends[0], rig.now);
    pass(0);
}

static void lose_engine(void)
{
    close(rig.engine);
    pass(0);
}

static void expect_order(enum order_kind kind)
{
    assert_int_equal(protocol_read_order(rig.engine, &rig.order), 1);
    assert_int_equal(rig.order.kind, kind);
}

static uint32_t token_of(char byte)
{
    return tokenizer_find(rig.served.tokenizer, (struct span){&byte, 1});
}

static void generate(char byte, enum finish finish)
{
    protocol_write_events(rig.engine, &(struct event){rig.jobs.last_id, token_of(byte), finish}, 1);
    pass(0);
}

static void assert_dropped_after(double seconds)
{
    pass(seconds - 0.5);
    assert_int_not_equal(rig.connection.state, CONNECTION_CLOSED);
    pass(1);
    assert_int_equal(rig.connection.state, CONNECTION_CLOSED);
}

static void the_plan_is_told_what_is_taken(void **state)
{
    (void)state;
    struct gguf file;
    struct error error;
    assert_true(gguf_open(&file, MODEL, &error));
    assert_int_equal(served_memory(&file) + jobs_memory() + rig.transit.size, rig.arena.bytes);
    gguf_close(&file);
}

static void an_idle_client_is_dropped(void **state)
{
    (void)state;
    assert_dropped_after(IDLE_SECONDS_MAX);
}

static void a_trickle_of_headers_does_not_put_off_the_deadline(void **state)
{
    (void)state;
    say("GET /health HTTP/1.1\r\n");
    pass(4);
    say("Host: x\r\n");
    assert_dropped_after(HEAD_SECONDS_MAX - 4);
}

static void a_body_may_be_slow_but_not_stall(void **state)
{
    (void)state;
    say("POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{");
    pass(STALL_SECONDS_MAX - 1);
    say(" ");
    assert_dropped_after(STALL_SECONDS_MAX);
}

static void a_body_that_finds_no_room_is_told_to_retry(void **state)
{
    (void)state;
    static char spaces[100 * KIB];
    memset(spaces, ' ', sizeof spaces - 1);
    say("POST /tokenize HTTP/1.1\r\nContent-Length: 200000\r\n\r\n");
    say(spaces);
    assert_holds(hear(), "HTTP/1.1 503");
    assert_holds(rig.heard, "Retry-After");
}

static void a_reader_that_stalls_is_dropped_and_its_work_cancelled(void **state)
{
    (void)state;
    start_engine(1 << 20);
    post(STREAM);
    expect_order(ORDER_START);
    expect_order(ORDER_TOKENS);
    while (connection_is_clear(&rig.connection))
        generate('a', FINISH_NONE);
    assert_dropped_after(STALL_SECONDS_MAX);
    expect_order(ORDER_CANCEL);
}

static void a_client_that_leaves_cancels_its_work(void **state)
{
    (void)state;
    start_engine(100);
    post(WHOLE);
    expect_order(ORDER_START);
    expect_order(ORDER_TOKENS);
    shutdown(rig.client, SHUT_RDWR);
    pass(0);
    expect_order(ORDER_CANCEL);
}

static void a_stop_string_cancels_the_work(void **state)
{
    (void)state;
    start_engine(100);
    post(STREAM);
    expect_order(ORDER_START);
    expect_order(ORDER_TOKENS);
    generate('!', FINISH_NONE);
    expect_order(ORDER_CANCEL);
    assert_holds(hear(), "\"finish_reason\":\"stop\"");
}

static void keep_alives_follow_the_clock(void **state)
{
    (void)state;
    start_engine(100);
    post(STREAM);
    assert_holds(hear(), "Content-Type: text/event-stream");
    for (int i = 0; i < 100; i++) {
        pass(SILENCE_SECONDS_MAX - 1);
        assert_string_equal(hear(), "");
        pass(1);
        assert_holds(hear(), "\n: keep-alive\n\n");
    }
}

static void a_new_engine_gets_all_tokens_so_far(void **state)
{
    (void)state;
    start_engine(100);
    post(WHOLE);
    expect_order(ORDER_START);
    uint64_t seed = rig.order.generation.sampling.seed;
    for (uint32_t count = 3; count <= 3 + ENGINE_LOSSES_MAX; count++) {
        generate((char)('a' + count - 3), FINISH_NONE);
        lose_engine();
        assert_false(jobs_have_engine(&rig.jobs));
        start_engine(100);
        expect_order(ORDER_START);
        assert_int_equal(rig.order.generation.prompt_count, 2);
        assert_int_equal(rig.order.generation.token_count, count);
        assert_int_equal(rig.order.generation.sampling.seed, seed);
    }
    expect_order(ORDER_TOKENS);
    for (size_t i = 0; i < strlen("xyabcd"); i++)
        assert_int_equal(rig.order.tokens[i], token_of("xyabcd"[i]));
    generate('e', FINISH_LENGTH);
    assert_holds(hear(), "\"text\":\"abcde\"");
}

static void a_request_that_keeps_losing_engines_fails(void **state)
{
    (void)state;
    post(STREAM);
    for (int i = 0; i < ENGINE_LOSSES_MAX; i++) {
        assert_null(strstr(hear(), "error"));
        start_engine(100);
        lose_engine();
    }
    assert_holds(hear(), "data: {\"error\"");
    assert_holds(rig.heard, "engine_lost");
}

static void a_request_is_held_while_loading_up_to_a_deadline(void **state)
{
    (void)state;
    post(WHOLE);
    pass(HOLD_SECONDS_MAX - 1);
    assert_string_equal(hear(), "");
    pass(2);
    assert_holds(hear(), "HTTP/1.1 503");
}

static void a_failed_engine_holds_no_request(void **state)
{
    (void)state;
    post(WHOLE);
    jobs_set_status(&rig.jobs, &(struct status){.health = HEALTH_FAILED}, -1, rig.now);
    pass(0);
    assert_holds(hear(), "engine_failed");
}

static void an_overflow_found_after_loading_still_gets_its_status(void **state)
{
    (void)state;
    post(STREAM);
    start_engine(2);
    assert_holds(hear(), "HTTP/1.1 400");
    assert_holds(rig.heard, "context_length_exceeded");
}

static void a_stream_does_not_wait_for_loading_in_silence(void **state)
{
    (void)state;
    post(STREAM);
    pass(SILENCE_SECONDS_MAX);
    assert_holds(hear(), "HTTP/1.1 200");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_plan_is_told_what_is_taken),
        TEST(an_idle_client_is_dropped),
        TEST(a_trickle_of_headers_does_not_put_off_the_deadline),
        TEST(a_body_may_be_slow_but_not_stall),
        TEST(a_body_that_finds_no_room_is_told_to_retry),
        TEST(a_reader_that_stalls_is_dropped_and_its_work_cancelled),
        TEST(a_client_that_leaves_cancels_its_work),
        TEST(a_stop_string_cancels_the_work),
        TEST(keep_alives_follow_the_clock),
        TEST(a_new_engine_gets_all_tokens_so_far),
        TEST(a_request_that_keeps_losing_engines_fails),
        TEST(a_request_is_held_while_loading_up_to_a_deadline),
        TEST(a_failed_engine_holds_no_request),
        TEST(an_overflow_found_after_loading_still_gets_its_status),
        TEST(a_stream_does_not_wait_for_loading_in_silence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

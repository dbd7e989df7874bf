// The scheduler against a fake executor whose every token is a hash of all that a real one would
// read: the slot's recurrent state, the KV pages, the draw. A request's answer can so be worked out
// with no scheduler, and any row, page or adjustment that goes astray changes it.
#include "runtime/engine/penalties.h"
#include "runtime/engine/scheduler.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { VOCABULARY = 500, PAGES_MAX = 24, TOKENS_MAX = PAGES_MAX * PAGE_TOKENS, CLIENTS_MAX = 40 };

// The fake

static struct fake {
    struct executor executor;
    struct capacity capacity;
    uint32_t cache[PAGES_MAX][PAGE_TOKENS];
    uint32_t states[SLOTS_MAX], positions[SLOTS_MAX];
    uint32_t outputs[SLOTS_MAX], output_count;
    uint32_t rows;  // of the last step
    uint64_t reach; // the same: rows times positions
    uint32_t steps, mixed_steps, beginnings;
    bool broken;
} fake;

static uint32_t fold(uint32_t hash, uint32_t value)
{
    return draw_mix(hash + value + 1);
}

static uint32_t choose(uint32_t summary, const struct draw *draw)
{
    for (const struct adjustment *each = draw->adjustments;
         each < draw->adjustments + draw->adjustment_count; each++)
        summary += fold(each->token, (uint32_t)(int)(8 * each->bias + 64 * each->repetition));
    return draw_hash(draw->seed, draw->position, summary + draw->top_k) % VOCABULARY;
}

static uint32_t *cached(const struct run *run, uint32_t position)
{
    assert_true(position / PAGE_TOKENS < fake.capacity.sequence_pages);
    assert_true(run->pages[position / PAGE_TOKENS] < fake.capacity.pages);
    return &fake.cache[run->pages[position / PAGE_TOKENS]][position % PAGE_TOKENS];
}

static void take_run(const struct run *run, const uint32_t *tokens)
{
    assert_true(run->slot < fake.capacity.slots);
    if (run->position == 0) {
        fake.states[run->slot] = fake.positions[run->slot] = 0;
        fake.beginnings++;
    }
    assert_int_equal(run->position, fake.positions[run->slot]);
    for (uint32_t row = 0; row < run->rows; row++) {
        fake.states[run->slot] = fold(fake.states[run->slot], tokens[row]);
        *cached(run, fake.positions[run->slot]++) = tokens[row];
    }
}

static bool fake_forward(struct executor *executor, const struct step *step, struct error *error)
{
    (void)executor;
    assert_in_range(step->row_count, 1, fake.capacity.rows);
    assert_true(step->output_count <= fake.capacity.outputs);
    uint64_t slots = 0;
    uint32_t row = 0, single_rows = 0;
    fake.output_count = 0;
    fake.reach = 0;
    for (const struct run *run = step->runs; run < step->runs + step->run_count; run++) {
        assert_false(slots >> run->slot & 1);
        slots |= (uint64_t)1 << run->slot;
        take_run(run, step->tokens + row);
        row += run->rows;
        fake.reach += (uint64_t)run->rows * (run->position + run->rows);
        single_rows += run->rows == 1;
        if (fake.output_count == step->output_count || step->output_rows[fake.output_count] >= row)
            continue;
        assert_int_equal(step->output_rows[fake.output_count], row - 1);
        uint32_t attended = 0;
        for (uint32_t position = 0; position < run->position + run->rows; position++)
            attended = fold(attended, *cached(run, position));
        fake.outputs[fake.output_count++] = fold(attended, fake.states[run->slot]);
    }
    assert_int_equal(row, step->row_count);
    fake.rows = row;
    fake.steps++;
    fake.mixed_steps += single_rows > 0 && single_rows < step->run_count;
    return !fake.broken || FAIL(error, "the device is lost");
}

static bool fake_wait(struct executor *executor, struct error *error)
{
    (void)executor, (void)error;
    return true;
}

static bool fake_sample(struct executor *executor, const struct draw *draws, uint32_t *tokens,
                        struct error *error)
{
    (void)executor, (void)error;
    for (uint32_t i = 0; i < fake.output_count; i++)
        tokens[i] = choose(fake.outputs[i], &draws[i]);
    return true;
}

// The front

static struct client {
    struct generation generation;
    uint32_t tokens[TOKENS_MAX];
    uint32_t sent; // tokens that the scheduler has been given
    bool live;
    enum finish finish;
} clients[CLIENTS_MAX];

static struct arena arena;
static struct scheduler *scheduler;
static uint32_t sequence, dice;
static double row_seconds;

static uint32_t roll(uint32_t sides)
{
    return draw_mix(++dice) % sides;
}

static void open_scheduler(uint32_t slots, uint32_t pages, uint32_t rows, uint32_t longest)
{
    static const struct executor_methods methods = {
        .forward = fake_forward, .wait = fake_wait, .sample = fake_sample};
    struct plan plan = {.sequence = sequence = longest};
    plan.capacity =
        (struct capacity){slots, pages, DIVIDE_UP(longest, PAGE_TOKENS), rows, slots, 0};
    fake = (struct fake){.executor = {&methods, .row_seconds = row_seconds},
                         .capacity = plan.capacity};
    memset(clients, 0, sizeof clients);
    arena_free(&arena);
    scheduler = scheduler_open(&arena, &fake.executor, &plan, VOCABULARY);
    assert_true(arena.bytes <= scheduler_memory(slots, longest, VOCABULARY));
}

static struct client *make_client(uint32_t index, uint32_t prompt_count, uint32_t answer_limit)
{
    struct client *client = &clients[index];
    *client = (struct client){0};
    client->generation = (struct generation){
        .id = index + 1,
        .prompt_count = prompt_count,
        .token_count = prompt_count,
        .answer_limit = answer_limit,
        .sampling = {.seed = roll(1000), .top_k = roll(50), .repetition = 1},
    };
    for (uint32_t i = 0; i < prompt_count; i++)
        client->tokens[i] = roll(VOCABULARY);
    return client;
}

static bool send_start(struct client *client)
{
    struct order order = {ORDER_START, 0, client->generation.id, .generation = client->generation};
    client->sent = 0;
    client->live = scheduler_obey(scheduler, &order);
    return client->live;
}

static bool send_tokens(struct client *client, uint32_t most)
{
    uint32_t count = LESSER(client->generation.token_count - client->sent, most);
    struct order order = {.kind = ORDER_TOKENS, .token_count = count, .id = client->generation.id};
    memcpy(order.tokens, client->tokens + client->sent, count * sizeof *order.tokens);
    client->sent += count;
    return scheduler_obey(scheduler, &order);
}

static void send_whole(struct client *client)
{
    assert_true(send_start(client));
    while (client->sent < client->generation.token_count)
        assert_true(send_tokens(client, ORDER_TOKENS_MAX));
}

static void cancel(struct client *client)
{
    struct order order = {.kind = ORDER_CANCEL, .id = client->generation.id};
    assert_true(scheduler_obey(scheduler, &order));
    client->live = false;
}

// What the client would get next with the fake to itself.
static struct event expected_event(const struct client *client)
{
    static struct adjustment adjustments[ADJUSTMENTS_MAX];
    static uint16_t places[VOCABULARY];
    const struct generation *generation = &client->generation;
    uint32_t hash = 0, count = generation->token_count;
    for (uint32_t i = 0; i < count; i++)
        hash = fold(hash, client->tokens[i]);
    struct draw draw = {
        .top_k = generation->sampling.top_k,
        .seed = generation->sampling.seed,
        .position = count,
        .adjustment_count = penalties_list(adjustments, generation, client->tokens, places),
        .adjustments = adjustments,
    };
    struct event event = {.token = choose(fold(hash, hash), &draw)};
    if (generation->stop_count && event.token == generation->stops[0])
        event.finish = FINISH_STOP;
    else if (count + 1 == LESSER(sequence, generation->prompt_count + generation->answer_limit))
        event.finish = FINISH_LENGTH;
    return event;
}

static uint32_t take_step(void)
{
    struct event events[SLOTS_MAX];
    uint32_t count;
    struct error error;
    assert_true(scheduler_step(scheduler, events, &count, &error));
    for (const struct event *event = events; event < events + count; event++) {
        struct client *client = &clients[event->id - 1];
        assert_true(client->live);
        struct event expected = expected_event(client);
        assert_int_equal(event->token, expected.token);
        assert_int_equal(event->finish, expected.finish);
        client->tokens[client->generation.token_count++] = event->token;
        client->sent++;
        client->finish = event->finish;
        client->live = event->finish == FINISH_NONE;
    }
    return count;
}

static void drain(void)
{
    for (uint32_t steps = 0; scheduler_busy(scheduler); steps++) {
        assert_true(steps < 100000);
        take_step();
    }
}

// The tests

static void arrive_at_random(uint32_t index)
{
    uint32_t prompt_count = 1 + roll(roll(3) ? sequence / 4 : sequence - 1);
    struct client *client = make_client(index, prompt_count, 1 + roll(300));
    struct generation *generation = &client->generation;
    generation->stop_count = roll(2);
    generation->stops[0] = roll(VOCABULARY);
    if (roll(3) == 0) {
        generation->sampling.repetition = 1.25F;
        generation->sampling.frequency = 0.5F;
        generation->biases[generation->bias_count++] = (struct bias){roll(VOCABULARY), -3};
    }
    assert_true(send_start(client));
}

// Prompts arrive in pieces between steps, clients leave, and now and then the engine is replaced.
static void simulate(uint32_t slots)
{
    uint32_t arrived = 0, live = 0;
    for (uint32_t turn = 0; arrived < CLIENTS_MAX || live > 0; turn++) {
        assert_true(turn < 100000);
        if (arrived < CLIENTS_MAX && live < slots && roll(4) == 0)
            arrive_at_random(arrived++);
        bool new_engine = roll(500) == 0;
        if (new_engine)
            scheduler_forget_all(scheduler);
        for (struct client *client = clients; client < clients + arrived; client++) {
            if (client->live && new_engine)
                assert_true(send_start(client));
            if (client->live && client->sent < client->generation.token_count)
                assert_true(send_tokens(client, 1 + roll(700)));
            if (roll(1500) == 0)
                cancel(client);
        }
        if (scheduler_busy(scheduler))
            take_step();
        live = 0;
        for (uint32_t i = 0; i < arrived; i++)
            live += clients[i].live;
    }
}

static void every_answer_is_the_one_given_alone(void **state)
{
    (void)state;
    uint32_t mixed_steps = 0;
    for (uint32_t seed = 0; seed < 30; seed++) {
        dice = seed << 24;
        uint32_t slots = 1 + roll(seed % 5 ? 6 : SLOTS_MAX), pages = 1 + roll(8);
        uint32_t rows = slots + roll(STEP_ROWS_MAX - slots);
        open_scheduler(slots, pages, rows, pages * PAGE_TOKENS - roll(100));
        simulate(slots);
        mixed_steps += fake.mixed_steps;

        // Only if every page has come back does the longest request fit.
        send_whole(make_client(0, sequence - 1, 5));
        drain();
        assert_int_equal(clients[0].finish, FINISH_LENGTH);
    }
    assert_true(mixed_steps > 100);
}

static void a_full_pool_pauses_the_youngest_once(void **state)
{
    (void)state;
    open_scheduler(3, 16, 512, 2000);
    for (uint32_t i = 0; i < 3; i++)
        send_whole(make_client(i, 100, 800));
    while (clients[0].live)
        take_step();
    assert_false(clients[1].live);
    assert_in_range(clients[2].generation.token_count, 5 * PAGE_TOKENS, 5 * PAGE_TOKENS + 1);
    drain();
    assert_int_equal(clients[2].generation.token_count, 900);
    assert_int_equal(fake.beginnings, 4);
}

static void small_requests_do_not_starve_a_large_one(void **state)
{
    (void)state;
    open_scheduler(3, 8, 512, 1024);
    send_whole(make_client(0, 10, 50));
    send_whole(make_client(1, 1000, 5));
    send_whole(make_client(2, 10, 50));
    while (clients[1].live)
        take_step();
    assert_int_equal(clients[2].generation.token_count, 10);
}

static void an_answer_gets_a_token_in_every_step_of_a_long_prompt(void **state)
{
    (void)state;
    open_scheduler(2, 24, 512, 3000);
    send_whole(make_client(0, 5, 100));
    take_step();
    send_whole(make_client(1, 2500, 1));
    while (clients[1].live) {
        assert_true(take_step() >= 1);
        assert_true(fake.rows <= 128);
    }
    assert_int_equal(fake.steps, 1 + DIVIDE_UP(2500, 127));
}

static void a_faster_device_takes_wider_steps_beside_an_answer(void **state)
{
    (void)state;
    row_seconds = 0.0009;
    open_scheduler(2, 24, 512, 3000);
    row_seconds = 0;
    send_whole(make_client(0, 5, 100));
    take_step();
    send_whole(make_client(1, 2500, 1));
    take_step();
    assert_int_equal(fake.rows, 256);
}

static void chunks_shrink_with_depth_and_never_to_nothing(void **state)
{
    (void)state;
    enum { REACH = 512 * 512 };
    open_scheduler(2, 24, 512, 3000);
    fake.executor.reach_max = REACH;
    send_whole(make_client(0, 2500, 1));
    send_whole(make_client(1, 300, 1));
    take_step();
    assert_int_equal(fake.rows, 512);
    while (clients[0].live) {
        take_step();
        assert_in_range(fake.reach, clients[0].live ? REACH / 2 : 1, REACH);
    }
    drain();
    fake.executor.reach_max = 1;
    send_whole(make_client(2, 50, 2));
    send_whole(make_client(3, 50, 2));
    drain();
    assert_false(clients[2].live || clients[3].live);
}

static void a_cancelled_prompt_gets_no_further_row(void **state)
{
    (void)state;
    open_scheduler(1, 24, 512, 3000);
    send_whole(make_client(0, 2500, 10));
    take_step();
    assert_int_equal(fake.rows, 512);
    cancel(&clients[0]);
    assert_false(scheduler_busy(scheduler));
    send_whole(make_client(1, 3, 1));
    assert_int_equal(take_step(), 1);
    assert_int_equal(fake.rows, 3);
}

static void unsound_requests_are_refused_and_leave_their_slot_free(void **state)
{
    (void)state;
    open_scheduler(1, 2, 64, 200);
    assert_false(send_start(make_client(0, 0, 5)));
    assert_false(send_start(make_client(0, 200, 5)));
    assert_false(send_start(make_client(0, 5, 0)));
    struct client *client = make_client(0, 5, 5);
    client->generation.sampling.temperature = NAN;
    assert_false(send_start(client));
    client = make_client(0, 5, 5);
    client->generation.biases[client->generation.bias_count++].token = VOCABULARY;
    assert_false(send_start(client));
    client = make_client(0, 5, 5);
    client->tokens[4] = VOCABULARY;
    assert_true(send_start(client));
    assert_false(send_tokens(client, 5));

    send_whole(make_client(1, 199, 5));
    assert_false(send_start(make_client(2, 5, 5)));
    assert_int_equal(fake.steps, 0);
    drain();
    assert_int_equal(clients[1].finish, FINISH_LENGTH);
}

static void a_failed_device_fails_the_step(void **state)
{
    (void)state;
    open_scheduler(1, 1, 8, 100);
    send_whole(make_client(0, 3, 5));
    fake.broken = true;
    struct event events[SLOTS_MAX];
    struct error error;
    assert_false(scheduler_step(scheduler, events, &(uint32_t){0}, &error));
    assert_string_equal(error.text, "the device is lost");
}

static void assert_adjustments(const struct generation *generation, const uint32_t *tokens,
                               const struct adjustment *expected, uint32_t count)
{
    static struct adjustment adjustments[ADJUSTMENTS_MAX];
    static const uint16_t zeros[VOCABULARY];
    uint16_t places[VOCABULARY] = {0};
    assert_int_equal(penalties_list(adjustments, generation, tokens, places), count);
    assert_memory_equal(adjustments, expected, count * sizeof *expected);
    assert_memory_equal(places, zeros, sizeof places);
}

static void penalties_and_biases_merge_by_token(void **state)
{
    (void)state;
    const uint32_t tokens[] = {1, 2, /* the answer: */ 2, 3, 3, 3};
    struct generation generation = {
        .prompt_count = 2,
        .token_count = 6,
        .sampling = {.repetition = 1.5F, .presence = 1, .frequency = 0.25F},
        .bias_count = 3,
        .biases = {{3, 10}, {9, -4}, {9, -1}},
    };
    const struct adjustment all[] = {{2, 1.5F, -1.25F}, {3, 1.5F, 8.25F}, {1, 1.5F, 0}, {9, 1, -5}};
    assert_adjustments(&generation, tokens, all, 4);
    generation.sampling.penalty_window = 2;
    const struct adjustment recent[] = {{3, 1.5F, 8.5F}, {9, 1, -5}};
    assert_adjustments(&generation, tokens, recent, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_answer_is_the_one_given_alone),
        cmocka_unit_test(a_full_pool_pauses_the_youngest_once),
        cmocka_unit_test(small_requests_do_not_starve_a_large_one),
        cmocka_unit_test(an_answer_gets_a_token_in_every_step_of_a_long_prompt),
        cmocka_unit_test(a_faster_device_takes_wider_steps_beside_an_answer),
        cmocka_unit_test(chunks_shrink_with_depth_and_never_to_nothing),
        cmocka_unit_test(a_cancelled_prompt_gets_no_further_row),
        cmocka_unit_test(unsound_requests_are_refused_and_leave_their_slot_free),
        cmocka_unit_test(a_failed_device_fails_the_step),
        cmocka_unit_test(penalties_and_biases_merge_by_token),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failures;
}

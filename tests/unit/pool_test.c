#include "runtime/base/pool.h"

#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <unistd.h>

#include <cmocka.h>

enum { THREADS = 9, ITEMS = 40 };

struct tally {
    uint32_t runs[ITEMS];
    atomic_bool busy[THREADS], clash;
    bool slow;
};

static void count_item(void *context, uint32_t item, uint32_t worker)
{
    struct tally *tally = context;
    if (atomic_exchange(&tally->busy[worker], true))
        tally->clash = true;
    if (tally->slow)
        usleep(200);
    tally->runs[item]++;
    tally->busy[worker] = false;
}

// Slow jobs outlast the spinning, so both the workers and the caller also get to sleep.
static void each_item_runs_once(void **state)
{
    (void)state;
    for (uint32_t threads = 1; threads <= THREADS; threads += 4) {
        struct arena arena = {0};
        struct pool *pool = pool_start(&arena, threads);
        assert_int_equal(pool_size(pool), threads);
        for (uint32_t round = 0; round < 20000; round++) {
            struct tally tally = {.slow = round % 1000 == 0};
            uint32_t items = round % (ITEMS + 1);
            pool_run(pool, count_item, &tally, items);
            assert_false(tally.clash);
            for (uint32_t item = 0; item < ITEMS; item++)
                assert_int_equal(tally.runs[item], item < items);
        }
        pool_stop(pool);
        arena_free(&arena);
    }
}

static void meet(void *context, uint32_t item, uint32_t worker)
{
    (void)item, (void)worker;
    atomic_uint *present = context;
    for (++*present; *present < THREADS;)
        usleep(100);
}

// This job ends only when every thread is in it at once.
static void sleeping_workers_wake(void **state)
{
    (void)state;
    struct arena arena = {0};
    struct pool *pool = pool_start(&arena, THREADS);
    for (int round = 0; round < 3; round++) {
        usleep(10000);
        atomic_uint present = 0;
        pool_run(pool, meet, &present, THREADS);
        assert_int_equal(present, THREADS);
    }
    pool_stop(pool);
    arena_free(&arena);
}

static void the_default_follows_the_affinity(void **state)
{
    (void)state;
    cpu_set_t before, one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&one);
    size_t cpu = (size_t)sched_getcpu();
    CPU_SET(cpu, &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    struct arena arena = {0};
    struct pool *pool = pool_start(&arena, 0);
    sched_setaffinity(0, sizeof before, &before);
    assert_int_equal(pool_size(pool), 1);
    pool_stop(pool);
    arena_free(&arena);
}

int main(void)
{
    alarm(120); // a lost wake-up is a hang
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_item_runs_once),
        cmocka_unit_test(sleeping_workers_wake),
        cmocka_unit_test(the_default_follows_the_affinity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

// A job waits only for the items that were claimed, never for a thread to turn up. So when other
// processes take the cores, the caller simply does more of the work itself.
#include "runtime/base/pool.h"

#include "runtime/base/pulse.h"

#include <immintrin.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

// About 50 microseconds, which is longer than the gap between two jobs of a step. An idle worker
// offers its core at intervals: with more threads than cores, it would keep a busy one waiting.
enum { SPINS = 2048, SPINS_PER_YIELD = 64 };

// Where threads wait for a condition that another thread makes true.
struct gate {
    pthread_mutex_t mutex;
    pthread_cond_t opened;
    atomic_uint sleepers;
};

struct pool {
    pool_job *job;
    void *context;
    uint32_t items, size;
    pthread_t *threads;
    atomic_uint started;
    atomic_bool stopping;
    struct gate work, done;
    _Alignas(64) _Atomic int64_t unclaimed;
    _Alignas(64) atomic_uint unfinished;
};

static void gate_wait(struct gate *gate, bool (*is_open)(struct pool *), struct pool *pool)
{
    for (uint32_t spin = 0; spin < SPINS; spin++) {
        if (is_open(pool))
            return;
        if (gate == &pool->work && spin % SPINS_PER_YIELD == SPINS_PER_YIELD - 1)
            sched_yield();
        _mm_pause();
    }
    pthread_mutex_lock(&gate->mutex);
    gate->sleepers++;
    while (!is_open(pool))
        pthread_cond_wait(&gate->opened, &gate->mutex);
    gate->sleepers--;
    pthread_mutex_unlock(&gate->mutex);
}

static void gate_wake(struct gate *gate)
{
    if (!gate->sleepers)
        return;
    // Whoever has counted itself is asleep by the time we get the mutex.
    pthread_mutex_lock(&gate->mutex);
    pthread_mutex_unlock(&gate->mutex);
    pthread_cond_broadcast(&gate->opened);
}

static bool has_work(struct pool *pool)
{
    return pool->unclaimed > 0 || pool->stopping;
}

static bool is_done(struct pool *pool)
{
    return pool->unfinished == 0;
}

// A claim keeps the job from ending, so the job's fields may be read only after one.
static void run_items(struct pool *pool, uint32_t worker)
{
    uint32_t finished = 0;
    for (int64_t left; (left = pool->unclaimed--) > 0; finished++) {
        pool->job(pool->context, pool->items - (uint32_t)left, worker);
        pulse_beat();
    }
    if (finished && atomic_fetch_sub(&pool->unfinished, finished) == finished)
        gate_wake(&pool->done);
}

static void *work(void *argument)
{
    struct pool *pool = argument;
    uint32_t worker = ++pool->started;
    while (!pool->stopping) {
        gate_wait(&pool->work, has_work, pool);
        run_items(pool, worker);
    }
    return NULL;
}

// The lowest-numbered hardware thread of the same core.
static size_t first_sibling(size_t cpu)
{
    char path[96], list[32];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list",
             cpu);
    FILE *file = fopen(path, "re");
    if (!file)
        return cpu;
    size_t first = fgets(list, sizeof list, file) ? strtoul(list, NULL, 10) : cpu;
    fclose(file);
    return first;
}

// Two threads of one core share its vector units, so the second adds nothing to our kernels.
static uint32_t count_cores(void)
{
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 1;
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            size_t core = first_sibling(cpu);
            CPU_SET(core, &cores);
        }
    }
    return (uint32_t)CPU_COUNT(&cores);
}

struct pool *pool_start(struct arena *arena, uint32_t threads)
{
    if (!threads)
        threads = count_cores();
    struct pool *pool = TAKE(arena, struct pool, 1);
    pool->threads = TAKE(arena, pthread_t, threads);
    pool->work = pool->done = (struct gate){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    // If the system refuses a thread, the pool is that much smaller.
    pool->size = 1;
    while (pool->size < threads && !pthread_create(&pool->threads[pool->size], NULL, work, pool))
        pool->size++;
    return pool;
}

uint32_t pool_size(const struct pool *pool)
{
    return pool->size;
}

void pool_run(struct pool *pool, pool_job *job, void *context, uint32_t items)
{
    if (items == 1) {
        job(context, 0, 0);
        return;
    }
    pool->job = job;
    pool->context = context;
    pool->items = items;
    pool->unfinished = items;
    pool->unclaimed = items;
    gate_wake(&pool->work);
    run_items(pool, 0);
    gate_wait(&pool->done, is_done, pool);
}

void pool_stop(struct pool *pool)
{
    pool->stopping = true;
    gate_wake(&pool->work);
    for (uint32_t i = 1; i < pool->size; i++)
        pthread_join(pool->threads[i], NULL);
}

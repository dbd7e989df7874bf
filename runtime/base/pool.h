// A fixed set of threads that share out the items of one job at a time.
#pragma once

#include "runtime/base/arena.h"

struct pool;

// `worker` is below pool_size(), and no two calls that run at once have the same one.
typedef void pool_job(void *context, uint32_t item, uint32_t worker);

// `threads` counts the caller's own; 0 means one for each core that this process may use.
struct pool *pool_start(struct arena *arena, uint32_t threads);
uint32_t pool_size(const struct pool *pool);

// Returns when job(context, item, worker) has run for every item below `items`.
void pool_run(struct pool *pool, pool_job *job, void *context, uint32_t items);

void pool_stop(struct pool *pool);

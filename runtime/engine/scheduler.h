// Shares the steps and the KV pool among requests. It does no input or output of its own.
//
// Age settles every conflict. A request is admitted once the pool can hold all its tokens so far,
// and never ahead of an older one. When a growing request finds no page, the youngest is paused:
// it gives up its pages, and later reads its tokens again. So the oldest always advances.
#pragma once

#include "runtime/base/arena.h"
#include "runtime/engine/plan.h"
#include "runtime/engine/protocol.h"

struct scheduler;

// The most that scheduler_open takes, with a pool of any size.
uint64_t scheduler_memory(uint32_t slots, uint32_t sequence, uint32_t vocabulary);

// `executor` has been loaded with the plan's capacity, which has a row and an output for each slot.
struct scheduler *scheduler_open(struct arena *arena, struct executor *executor,
                                 const struct plan *plan, uint32_t vocabulary);

// Returns false if the order's request is refused. It is then forgotten.
bool scheduler_obey(struct scheduler *scheduler, const struct order *order);

void scheduler_forget_all(struct scheduler *scheduler);

// Whether a step has anything to do.
bool scheduler_busy(const struct scheduler *scheduler);

// Takes one step, which gives each request at most one event. Fails only if the executor does.
bool scheduler_step(struct scheduler *scheduler, struct event events[static SLOTS_MAX],
                    uint32_t *event_count, struct error *error);

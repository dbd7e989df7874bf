// Who holds which page of the KV pool.
#pragma once

#include "runtime/base/arena.h"

struct page_pool {
    uint32_t *free; // a stack
    uint32_t free_count;
};

// One sequence's pages, in order of position.
struct page_table {
    uint32_t *pages;
    uint32_t count;
};

// The pages 0, 1, 2 and so on.
uint32_t *pages_in_order(struct arena *arena, uint32_t count);

// How many more pages the table needs to hold this many positions.
uint32_t pages_lacking(const struct page_table *table, uint32_t positions);

// The pool must have them.
void pages_take(struct page_pool *pool, struct page_table *table, uint32_t count);

// Empties the table.
void pages_release(struct page_pool *pool, struct page_table *table);

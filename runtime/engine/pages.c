#include "runtime/engine/pages.h"

#include "runtime/base/limits.h"

#include <assert.h>

uint32_t *pages_in_order(struct arena *arena, uint32_t count)
{
    uint32_t *pages = TAKE(arena, uint32_t, count);
    for (uint32_t page = 0; page < count; page++)
        pages[page] = page;
    return pages;
}

uint32_t pages_lacking(const struct page_table *table, uint32_t positions)
{
    uint32_t needed = DIVIDE_UP(positions, PAGE_TOKENS);
    return needed - LESSER(needed, table->count);
}

// The page freed last goes first, so a light load touches little of the pool.
void pages_take(struct page_pool *pool, struct page_table *table, uint32_t count)
{
    assert(count <= pool->free_count);
    while (count-- > 0)
        table->pages[table->count++] = pool->free[--pool->free_count];
}

void pages_release(struct page_pool *pool, struct page_table *table)
{
    while (table->count > 0)
        pool->free[pool->free_count++] = table->pages[--table->count];
}

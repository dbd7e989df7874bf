// Finds keys and values in the KV pool; interface.h has a page's layout.
const uint KEY_BYTES = PAGE_TOKENS * HEAD * 2;

// The keys of one KV head in the sequence's page number `index`. Its values follow them.
uint64_t head_page(step_row row, uint index, uint kv_head)
{
    uint page = load_uint(args.pages, row.pages + index);
    return args.cache + uint64_t(page * args.kv_heads + kv_head) * (2 * KEY_BYTES);
}

// Queries are f32, or f16 where HALF, and already scaled so that a score is a power of two.
uint64_t query_address(uint row, uint head)
{
    return args.queries + (row * args.heads + head) * (HEAD * (HALF != 0 ? 2 : 4));
}

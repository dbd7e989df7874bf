// All of attention but the softmax itself: norms, rope, the paged cache and the gate.
#include "kernels/host/host.h"

#include <assert.h>
#include <math.h>

static size_t page_bytes(const struct host *host, const struct attention *attention)
{
    return (size_t)2 * PAGE_TOKENS * attention->head_size * host->kernels->cache_value_bytes;
}

void host_lay_out_attention(struct host *host, const struct op *op, uint32_t op_count)
{
    uint64_t pages = (uint64_t)op_count * host->capacity.pages * op->attention.kv_heads;
    host->cache = host_take(host, &host->footprint.kv, pages, page_bytes(host, &op->attention));
}

uint32_t host_first_visible(const struct host *host, uint32_t position)
{
    uint32_t window = host->op->attention.window;
    return window && position >= window ? position - window + 1 : 0;
}

void *host_page(const struct host *host, const struct run *run, uint32_t position, uint32_t kv_head)
{
    const struct attention *attention = &host->op->attention;
    size_t page = run->pages[position / PAGE_TOKENS];
    assert(page < host->capacity.pages);
    page += (size_t)attention->cache * host->capacity.pages;
    return host->cache + (page * attention->kv_heads + kv_head) * page_bytes(host, attention);
}

float *host_query(const struct host *host, uint32_t row, uint32_t head)
{
    const struct attention *attention = &host->op->attention;
    size_t stride = (size_t)attention->head_size * (attention->gated ? 2 : 1);
    return host->projected + (size_t)row * host->op->in.outputs + head * stride;
}

float *host_head_result(const struct host *host, uint32_t row, uint32_t head)
{
    const struct attention *attention = &host->op->attention;
    return host->input + ((size_t)row * attention->heads + head) * attention->head_size;
}

struct turns {
    float cosines[HEAD_SIZE_MAX / 2], sines[HEAD_SIZE_MAX / 2];
};

static void norm_and_turn(const struct host *host, float *head, const float *norm,
                          const struct turns *turns)
{
    const struct rope *rope = &host->op->attention.rope;
    if (norm && !host->op->attention.whole_norm)
        host_normalize(host, head, head, norm, host->op->attention.head_size);
    size_t stride = rope->adjacent ? 2 : 1, apart = rope->adjacent ? 1 : rope->pairs;
    for (size_t i = 0; i < rope->pairs; i++) {
        float a = head[i * stride], b = head[i * stride + apart];
        head[i * stride] = a * turns->cosines[i] - b * turns->sines[i];
        head[i * stride + apart] = a * turns->sines[i] + b * turns->cosines[i];
    }
}

static void place_row(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    const struct attention *attention = &host->op->attention;
    struct host_row at = host->rows[row];
    struct turns turns = {0};
    for (uint32_t i = 0; i < attention->rope.pairs; i++) {
        float angle = (float)at.position * attention->rope.frequencies[i];
        turns.cosines[i] = cosf(angle) * attention->rope.magnitude;
        turns.sines[i] = sinf(angle) * attention->rope.magnitude;
    }
    uint32_t size = attention->head_size;
    float *query = host_query(host, row, 0), *key = query + attention_query_values(attention);
    if (attention->whole_norm) {
        host_normalize(host, query, query, attention->query_norm, attention->heads * size);
        host_normalize(host, key, key, attention->key_norm, attention->kv_heads * size);
    }
    for (uint32_t head = 0; head < attention->heads; head++)
        norm_and_turn(host, host_query(host, row, head), attention->query_norm, &turns);
    for (uint32_t head = 0; head < attention->kv_heads; head++, key += size) {
        norm_and_turn(host, key, attention->key_norm, &turns);
        host->kernels->store(host, host_page(host, at.run, at.position, head),
                             at.position % PAGE_TOKENS, key,
                             key + (size_t)attention->kv_heads * size);
    }
}

static void gate_row(void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const struct host *host = context;
    uint32_t size = host->op->attention.head_size;
    for (uint32_t head = 0; head < host->op->attention.heads; head++) {
        float *result = host_head_result(host, row, head);
        host->kernels->gate(result, result, host_query(host, row, head) + size, size);
    }
}

void host_mix_attention(struct host *host)
{
    pool_run(host->pool, place_row, host, host->step->row_count);
    host->kernels->attend(host);
    if (host->op->attention.gated)
        pool_run(host->pool, gate_row, host, host->step->row_count);
}

// Attention over an f16 cache. A pass of queries that share a KV head reads each page once, and
// each query's softmax advances a page at a time, so its arithmetic is the same in any company.
//
// A page is its values, [strip of a head][position][strip], then its keys, [strip of
// positions][element][strip]. So both products have their lanes along the results.
#include "kernels/cpu/cpu.h"

#include "kernels/cpu/lanes.h"
#include "kernels/host/vectors.h"

#include <float.h>
#include <math.h>
#include <string.h>

_Static_assert(PAGE_TOKENS <= HEAD_SIZE_MAX, "a page's scores must fit a column of a half_pass");

// An infinity in the cache would turn a masked position's zero weight into a NaN.
static __m128i to_halves(const float *values)
{
    __m256 most = _mm256_set1_ps(65504);
    __m256 lanes = _mm256_min_ps(most, _mm256_max_ps(-most, _mm256_loadu_ps(values)));
    return _mm256_cvtps_ph(lanes, _MM_FROUND_TO_NEAREST_INT);
}

void cpu_store(const struct host *host, void *page, uint32_t place, const float *key,
               const float *value)
{
    size_t size = host->op->attention.head_size, strip = cpu_loops(host)->tile_rows;
    uint16_t *values = page, *keys = values + PAGE_TOKENS * size;
    keys += place / strip * strip * size + place % strip;
    for (size_t i = 0; i < size; i += 8) {
        size_t first = i & ~(strip - 1), width = LESSER(strip, size - first);
        _mm_storeu_si128((void *)(values + first * PAGE_TOKENS + place * width + i - first),
                         to_halves(value + i));
        uint16_t halves[8];
        _mm_storeu_si128((void *)halves, to_halves(key + i));
        for (size_t j = 0; j < 8; j++)
            keys[(i + j) * strip] = halves[j];
    }
}

struct queries {
    uint32_t count;
    uint32_t positions[PASS_COLUMNS_MAX], last;
    float *results[PASS_COLUMNS_MAX];
    float tops[PASS_COLUMNS_MAX], totals[PASS_COLUMNS_MAX];
    _Alignas(64) float scaled[PASS_COLUMNS_MAX][HEAD_SIZE_MAX];
    float scores[PASS_COLUMNS_MAX][HEAD_SIZE_MAX];
    float sums[PASS_COLUMNS_MAX][HEAD_SIZE_MAX];
};

// Turns a query's first `count` scores into weights, which are zero outside `begin` to `end`.
static void weigh(struct queries *queries, uint32_t query, uint32_t begin, uint32_t end,
                  uint32_t count, uint32_t size)
{
    float *scores = queries->scores[query];
    count = ROUND_UP(count, 8);
    for (uint32_t i = 0; i < LESSER(begin, count); i++)
        scores[i] = -INFINITY;
    for (uint32_t i = end; i < count; i++)
        scores[i] = -INFINITY;
    __m256 tops = _mm256_set1_ps(queries->tops[query]), totals = _mm256_setzero_ps();
    for (uint32_t i = 0; i < count; i += 8)
        tops = _mm256_max_ps(tops, _mm256_load_ps(scores + i));
    float top = lanes_max(tops);
    for (uint32_t i = 0; i < count; i += 8) {
        __m256 weights = lanes_exp(_mm256_load_ps(scores + i) - top);
        _mm256_store_ps(scores + i, weights);
        totals += weights;
    }
    float fade = lanes_exp(_mm256_set1_ps(queries->tops[query] - top))[0];
    vector_scale(queries->sums[query], queries->sums[query], fade, size);
    queries->totals[query] = queries->totals[query] * fade + lanes_sum(totals);
    queries->tops[query] = top;
}

static void attend_page(const struct host *host, struct queries *queries, const uint16_t *page,
                        uint32_t start)
{
    const struct cpu_loops *loops = cpu_loops(host);
    uint32_t size = host->op->attention.head_size, strip = loops->tile_rows;
    uint32_t count = LESSER(PAGE_TOKENS, queries->last + 1 - start);
    for (uint32_t query = 0; query < queries->count; query++)
        memset(queries->scores[query], 0, PAGE_TOKENS * sizeof(float));
    for (size_t at = 0; at < count; at += strip)
        loops->halves(&(struct half_pass){(float *)queries->scores + at, (float *)queries->scaled,
                                          page + (PAGE_TOKENS + at) * size, size, strip},
                      queries->count);
    for (uint32_t query = 0; query < queries->count; query++) {
        uint32_t end = queries->positions[query] + 1;
        uint32_t begin = host_first_visible(host, queries->positions[query]);
        weigh(queries, query, GREATER(begin, start) - start, GREATER(end, start) - start, count,
              size);
    }
    // A narrow last strip fills its spare lanes from its neighbours; they land past `size`.
    for (size_t at = 0; at < size; at += strip)
        loops->halves(&(struct half_pass){(float *)queries->sums + at, (float *)queries->scores,
                                          page + at * PAGE_TOKENS, count,
                                          LESSER(strip, size - (uint32_t)at)},
                      queries->count);
}

// Each run's queries of one KV head are counted row by row, and cut into passes.
struct job {
    const struct host *host;
    uint32_t group, pass_columns;
    uint32_t passes; // of each KV head
};

static uint32_t run_passes(const struct job *job, const struct run *run)
{
    return DIVIDE_UP(run->rows * job->group, job->pass_columns);
}

static void attend_pass(void *context, uint32_t item, uint32_t worker)
{
    (void)worker;
    const struct job *job = context;
    const struct host *host = job->host;
    // Backwards, so that the longest passes do not start last.
    uint32_t kv_head = item / job->passes, pass = job->passes - 1 - item % job->passes;
    const struct run *run = host->step->runs;
    for (; pass >= run_passes(job, run); run++)
        pass -= run_passes(job, run);

    uint32_t size = host->op->attention.head_size, first = pass * job->pass_columns;
    const float *sinks = host->op->attention.sinks;
    struct queries queries;
    queries.last = queries.positions[0] = 0;
    queries.count = LESSER(job->pass_columns, run->rows * job->group - first);
    for (uint32_t query = 0; query < queries.count; query++) {
        uint32_t row = host->first_rows[run - host->step->runs] + (first + query) / job->group;
        uint32_t head = kv_head * job->group + (first + query) % job->group;
        queries.last = queries.positions[query] = host->rows[row].position;
        queries.results[query] = host_head_result(host, row, head);
        // Finite, as a query's window may miss all of the pass's first page.
        queries.tops[query] = sinks ? sinks[head] : -FLT_MAX;
        queries.totals[query] = sinks ? 1 : 0;
        vector_scale(queries.scaled[query], host_query(host, row, head), 1 / sqrtf((float)size),
                     size);
        memset(queries.sums[query], 0, ROUND_UP(size, TILE_ROWS_MAX) * sizeof(float));
    }
    uint32_t first_page = host_first_visible(host, queries.positions[0]) / PAGE_TOKENS;
    for (uint32_t start = first_page * PAGE_TOKENS; start <= queries.last; start += PAGE_TOKENS)
        attend_page(host, &queries, host_page(host, run, start, kv_head), start);
    for (uint32_t query = 0; query < queries.count; query++)
        vector_scale(queries.results[query], queries.sums[query], 1 / queries.totals[query], size);
}

void cpu_attend(struct host *host)
{
    const struct attention *attention = &host->op->attention;
    // Narrower passes, where full ones would leave threads with nothing.
    uint32_t share = host->step->row_count * attention->heads / pool_size(host->pool);
    struct job job = {host, attention->heads / attention->kv_heads,
                      .pass_columns = LESSER(cpu_loops(host)->pass_columns, GREATER(share, 1))};
    for (uint32_t i = 0; i < host->step->run_count; i++)
        job.passes += run_passes(&job, &host->step->runs[i]);
    pool_run(host->pool, attend_pass, &job, job.passes * attention->kv_heads);
}

// A projection: quantise the activations where the weights are integers, then share out the tiles.
#include "kernels/cpu/cpu.h"

#include "kernels/cpu/lanes.h"
#include "kernels/host/vectors.h"

#include <string.h>

enum {
    // Unrotated activations have outliers, which must spoil as few neighbours as possible.
    PLAIN_GROUP = 32,
    ITEMS_PER_WORKER = 8,
    // The head's rounding errors go straight into the logits, so what a first rounding leaves over
    // is multiplied too. That spares a trained model 0.0004 of KL divergence.
    HEAD_TERMS = 2,
    IN_PLACE_PASSES = 3, // with more, decoding once into the panel is quicker
};

// Neighbouring parts of a projection that read their input in the same form.
struct job {
    const struct cpu *cpu;
    const struct cpu_loops *loops;
    const struct projection_part *parts;
    const struct tiled_matrix *tiled;
    const struct product *product;
    uint32_t tile_count, items; // the tiles are those of one batch
    uint32_t width;
    uint32_t group, span; // inputs that share an activation scale, and both scales; 0 if dense
    bool levels;          // the weights are dense, and unpack into levels
    uint32_t terms;       // roundings that add up to each input
    const float *inputs;
    float *results;
    size_t result_stride, panel_values;
};

static size_t column_bytes(uint32_t width, uint32_t span)
{
    return ROUND_UP(width, TRIT_BLOCK) / span * (sizeof(struct span_head) + span);
}

// A tile's decoded weights, and then its sums.
static size_t panel_values(const struct host *host)
{
    return (size_t)TILE_ROWS_MAX * (DENSE_CHUNK + HEAD_TERMS * host->capacity.rows);
}

void cpu_lay_out_products(struct host *host, struct cpu *cpu)
{
    size_t bytes = GREATER(column_bytes(host->inputs_max, PLAIN_GROUP),
                           DIVIDE_UP(host->inputs_max, LEVEL_RUN) * sizeof(struct level_run));
    size_t columns = GREATER(host->rows_max, HEAD_TERMS * host->capacity.outputs);
    cpu->activations = HOST_TAKE(host, work, uint8_t, bytes *columns);
    cpu->panels = HOST_TAKE(host, work, float, pool_size(host->pool) * panel_values(host));
}

// Infinite or NaN if any value is: as integers, such magnitudes are the largest.
static float largest_magnitude(const float *values, uint32_t count)
{
    __m256i top = _mm256_setzero_si256();
    for (uint32_t i = 0; i < count; i += 8)
        top = _mm256_max_epi32(top, _mm256_loadu_si256((const void *)(values + i)) &
                                        _mm256_set1_epi32(INT32_MAX));
    top = _mm256_max_epi32(top, _mm256_permute2x128_si256(top, top, 1));
    top = _mm256_max_epi32(top, _mm256_shuffle_epi32(top, _MM_SHUFFLE(1, 0, 3, 2)));
    top = _mm256_max_epi32(top, _mm256_shuffle_epi32(top, _MM_SHUFFLE(2, 3, 0, 1)));
    return _mm256_castsi256_ps(top)[0];
}

static float level_factor(float top)
{
    return top > 1e-30F ? 127 / top : 0;
}

// Where each level of a chunk lies after the packing instructions.
static const uint8_t trit_order[] = {0, 8, 4, 12, 1, 9, 5, 13, 2, 10, 6, 14, 3, 11, 7, 15};
static const uint8_t natural_order[] = {0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15};

// Returns minus the sum of the levels.
static inline int32_t quantize_span(uint8_t *levels, size_t chunk_stride, const float *values,
                                    uint32_t count, float factor, const uint8_t *places)
{
    const __m128i order = _mm_loadu_si128((const void *)places);
    __m256i sums = _mm256_setzero_si256();
    for (uint32_t i = 0; i < count; i += TRIT_CHUNK, levels += chunk_stride) {
        __m256i low = _mm256_cvtps_epi32(_mm256_loadu_ps(values + i) * factor);
        __m256i high = _mm256_cvtps_epi32(_mm256_loadu_ps(values + i + 8) * factor);
        sums = _mm256_sub_epi32(sums, _mm256_add_epi32(low, high));
        __m256i words = _mm256_packs_epi32(low, high);
        __m128i bytes =
            _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
        _mm_storeu_si128((void *)levels, _mm_shuffle_epi8(bytes, order));
    }
    sums = _mm256_hadd_epi32(sums, sums);
    sums = _mm256_hadd_epi32(sums, sums);
    return _mm256_extract_epi32(sums, 0) + _mm256_extract_epi32(sums, 4);
}

static uint8_t *pass_activations(const struct job *job, uint32_t first_column)
{
    return job->cpu->activations + first_column * column_bytes(job->width, job->span);
}

// A pass has an item for each of its columns, but each item takes a slice of them all: columns
// share cache lines.
static void quantize_slice(void *context, uint32_t item, uint32_t worker)
{
    (void)worker;
    const struct job *job = context;
    const struct host_batch *batch = product_batch(job->product, item);
    uint32_t slice = (item - batch->first) % job->loops->pass_columns, first = item - slice;
    size_t columns = LESSER(job->loops->pass_columns, batch->first + batch->rows - first);
    size_t groups = job->width / job->group;
    size_t span_bytes = columns * (sizeof(struct span_head) + job->span);
    uint32_t spans = job->group / job->span;
    uint8_t *pass = pass_activations(job, first);
    for (size_t group = groups * slice / columns; group < groups * (slice + 1) / columns; group++) {
        for (size_t column = 0; column < columns; column++) {
            const float *values = job->inputs + (first + column) * job->width + group * job->group;
            float top = largest_magnitude(values, job->group);
            for (uint32_t i = 0; i < spans; i++, values += job->span) {
                struct span_head *heads = (void *)(pass + (group * spans + i) * span_bytes);
                uint8_t *levels = (uint8_t *)(heads + columns) + column * TRIT_CHUNK;
                heads[column].scale = top / 127;
                heads[column].offset = quantize_span(levels, columns * TRIT_CHUNK, values,
                                                     job->span, level_factor(top), trit_order);
            }
        }
    }
}

static struct level_run *column_runs(const struct job *job, size_t column, uint32_t term)
{
    return (struct level_run *)job->cpu->activations +
           (column * job->terms + term) * DIVIDE_UP(job->width, LEVEL_RUN);
}

static void quantize_run(struct level_run *run, const float *values, size_t count)
{
    _Static_assert((int)LEVEL_GROUP == TRIT_CHUNK, "a group is quantised as one chunk");
    *run = (struct level_run){0};
    for (size_t i = 0; i < count; i += LEVEL_GROUP) {
        float top = largest_magnitude(values + i, LEVEL_GROUP);
        int32_t sum = -quantize_span((uint8_t *)run->levels + i, 0, values + i, LEVEL_GROUP,
                                     level_factor(top), natural_order);
        run->scales[i / LEVEL_GROUP] = top / 127;
        run->offsets[i / LEVEL_GROUP] = top / 127 * (float)sum;
    }
}

static void quantize_column(void *context, uint32_t column, uint32_t worker)
{
    (void)worker;
    const struct job *job = context;
    for (size_t at = 0; at < job->width; at += LEVEL_RUN) {
        const float *values = job->inputs + (size_t)column * job->width + at;
        size_t count = LESSER(LEVEL_RUN, job->width - at);
        float rest[LEVEL_RUN] = {0};
        for (uint32_t term = 0; term < job->terms; term++, values = rest) {
            struct level_run *run = column_runs(job, column, term) + at / LEVEL_RUN;
            quantize_run(run, values, count);
            for (size_t i = 0; term + 1 < job->terms && i < count; i++)
                rest[i] = values[i] - (float)run->levels[i] * run->scales[i / LEVEL_GROUP];
            job->loops->interleave(run);
        }
    }
}

// One tile, and where its results go.
struct tile {
    const struct matrix *matrix;
    const uint8_t *bytes;
    uint32_t trits_per_scale, rows;
    uint32_t first_column, columns;
    float *results;
};

static void copy_rows(float *to, size_t to_stride, const float *from, size_t from_stride,
                      uint32_t rows, uint32_t columns)
{
    for (size_t column = 0; column < columns; column++)
        memcpy(to + column * to_stride, from + column * from_stride, rows * sizeof *to);
}

static void multiply_trit_tile(const struct job *job, const struct tile *tile)
{
    const struct cpu_loops *loops = job->loops;
    struct trit_pass pass = {
        .codes = tile->bytes,
        .scales = (const void *)(tile->bytes + cpu_code_bytes(tile->matrix, loops->tile_rows)),
        .spans = job->width / job->span,
        .span_chunks = job->span / TRIT_CHUNK,
        .scale_shift = (uint32_t)__builtin_ctz(tile->trits_per_scale / job->span),
    };
    for (uint32_t first = 0; first < tile->columns; first += loops->pass_columns) {
        uint32_t columns = LESSER(loops->pass_columns, tile->columns - first);
        float sums[PASS_COLUMNS_MAX][TILE_ROWS_MAX];
        pass.activations = pass_activations(job, tile->first_column + first);
        loops->trits(sums, &pass, columns);
        copy_rows(tile->results + first * job->result_stride, job->result_stride, (float *)sums,
                  TILE_ROWS_MAX, tile->rows, columns);
    }
}

// DENSE_CHUNK inputs of a tile, or those that are left.
struct chunk {
    const uint8_t *bytes;
    uint32_t at, count, row_bytes;
    float *panel;
    float (*sums)[TILE_ROWS_MAX];
};

// With few columns, the loop widens the weights itself while it waits for memory.
static void multiply_floats(const struct job *job, const struct tile *tile,
                            const struct chunk *chunk)
{
    const struct cpu_loops *loops = job->loops;
    const struct format *format = tile->matrix->format;
    bool widens = format->id == FORMAT_F32 || format->id == FORMAT_F16 ||
                  format->id == FORMAT_BF16 || format->id == FORMAT_Q8_0;
    bool in_place = widens && tile->columns <= IN_PLACE_PASSES * loops->dense_columns &&
                    job->width % DENSE_STEP == 0;
    struct dense_pass pass = {.format = in_place ? format->id : FORMAT_F32,
                              .count = chunk->count,
                              .row_bytes =
                                  in_place ? chunk->row_bytes : chunk->count * sizeof(float),
                              .input_stride = job->width};
    const uint8_t *weights = in_place ? chunk->bytes : (uint8_t *)chunk->panel;
    for (uint32_t first = 0; first < tile->columns; first += loops->dense_columns) {
        pass.inputs = job->inputs + (size_t)(tile->first_column + first) * job->width + chunk->at;
        for (size_t row = 0; row < tile->rows; row += DENSE_ROWS) {
            if (!in_place && first == 0)
                format->decode(chunk->panel + row * chunk->count,
                               chunk->bytes + row * chunk->row_bytes,
                               (size_t)DENSE_ROWS * chunk->count);
            pass.weights = weights + row * pass.row_bytes;
            pass.sums = &chunk->sums[first][row];
            loops->dense(&pass, LESSER(loops->dense_columns, tile->columns - first));
        }
    }
}

static void unpack_rows(struct level_run *runs, const struct format *format,
                        const struct chunk *chunk, size_t first_row)
{
    size_t row_runs = DIVIDE_UP(chunk->count, LEVEL_RUN);
    for (size_t row = first_row; row < first_row + DENSE_ROWS; row++, runs += row_runs) {
        const uint8_t *bytes = chunk->bytes + row * chunk->row_bytes;
        for (size_t at = 0; at < chunk->row_bytes; at += LINE)
            __builtin_prefetch(bytes + at + (size_t)2 * AHEAD_BYTES);
        if (chunk->count % LEVEL_RUN)
            runs[row_runs - 1] = (struct level_run){0};
        format->read_levels(runs, bytes, chunk->count);
    }
}

// To the loop, each term is a column.
static void multiply_levels(const struct job *job, const struct tile *tile,
                            const struct chunk *chunk)
{
    uint32_t pass_columns = job->loops->pass_columns, columns = tile->columns * job->terms;
    struct level_pass pass = {.runs = DIVIDE_UP(chunk->count, LEVEL_RUN),
                              .input_stride = DIVIDE_UP(job->width, LEVEL_RUN)};
    // Rows that no later pass needs all take one place, which stays in the nearest cache.
    size_t row_stride = columns > pass_columns ? pass.runs : 0;
    for (uint32_t first = 0; first < columns; first += pass_columns) {
        pass.inputs = column_runs(job, tile->first_column, first) + chunk->at / LEVEL_RUN;
        for (size_t row = 0; row < tile->rows; row += DENSE_ROWS) {
            struct level_run *weights = (struct level_run *)chunk->panel + row * row_stride;
            if (first == 0)
                unpack_rows(weights, tile->matrix->format, chunk, row);
            pass.weights = weights;
            pass.sums = &chunk->sums[first][row];
            job->loops->levels(&pass, LESSER(pass_columns, columns - first));
        }
    }
}

static void multiply_dense_tile(const struct job *job, const struct tile *tile, float *panel)
{
    const struct format *format = tile->matrix->format;
    size_t terms = job->terms;
    struct chunk chunk = {tile->bytes, .panel = panel,
                          .sums = (void *)(panel + (size_t)TILE_ROWS_MAX * DENSE_CHUNK)};
    memset(chunk.sums, 0, terms * tile->columns * sizeof *chunk.sums);
    for (; chunk.at < job->width; chunk.at += DENSE_CHUNK) {
        chunk.count = LESSER(DENSE_CHUNK, job->width - chunk.at);
        chunk.row_bytes = chunk.count / format->block_values * format->block_bytes;
        (job->levels ? multiply_levels : multiply_floats)(job, tile, &chunk);
        chunk.bytes += (size_t)job->loops->tile_rows * chunk.row_bytes;
    }
    for (size_t first = 0; first < terms * tile->columns; first += terms)
        for (size_t term = 1; term < terms; term++)
            vector_add(chunk.sums[first], chunk.sums[first], chunk.sums[first + term],
                       TILE_ROWS_MAX);
    copy_rows(tile->results, job->result_stride, (float *)chunk.sums, terms * TILE_ROWS_MAX,
              tile->rows, tile->columns);
}

static struct tile find_tile(const struct job *job, size_t index)
{
    const struct host_batch *batch = &job->product->batches[index / job->tile_count];
    index %= job->tile_count;
    float *results = job->results + batch->first * job->result_stride;
    uint32_t part = 0;
    for (; index >= job->tiled[part].tile_count; part++) {
        index -= job->tiled[part].tile_count;
        results += job->parts[part].matrix.outputs;
    }
    const struct matrix *matrix = &job->parts[part].matrix;
    const struct tiled_matrix *tiled = &job->tiled[part];
    uint32_t first = (uint32_t)index * job->loops->tile_rows;
    index += (size_t)batch->expert * tiled->tile_count;
    return (struct tile){.matrix = matrix,
                         .bytes = tiled->tiles + index * tiled->tile_bytes,
                         .trits_per_scale = tiled->trits_per_scale,
                         .rows = LESSER(job->loops->tile_rows, matrix->outputs - first),
                         .first_column = batch->first,
                         .columns = batch->rows,
                         .results = results + first};
}

// An item is a run of tiles, so that each thread reads long stretches of memory.
static void multiply_tiles(void *context, uint32_t item, uint32_t worker)
{
    const struct job *job = context;
    size_t tiles = (size_t)job->tile_count * job->product->batch_count;
    size_t end = tiles * (item + 1) / job->items;
    for (size_t index = tiles * item / job->items; index < end; index++) {
        struct tile tile = find_tile(job, index);
        if (job->span)
            multiply_trit_tile(job, &tile);
        else
            multiply_dense_tile(job, &tile, job->cpu->panels + worker * job->panel_values);
    }
}

static bool has_levels(const struct projection_part *part)
{
    return part->matrix.format->read_levels;
}

static bool joins(const struct job *job, uint32_t part)
{
    return job->parts[part].rotated == job->parts[0].rotated &&
           has_levels(&job->parts[part]) == job->levels &&
           LESSER(job->group, job->tiled[part].trits_per_scale) == job->span;
}

void cpu_multiply(struct host *host, const struct product *product)
{
    const struct projection *projection = product->projection;
    const struct cpu *cpu = host->own;
    float *results = product->results;
    for (uint32_t part = 0; part < projection->part_count;) {
        bool rotated = projection->parts[part].rotated;
        struct job job = {
            .cpu = cpu,
            .loops = cpu_loops(host),
            .parts = &projection->parts[part],
            .tiled = &cpu->matrices[product->number][part],
            .product = product,
            .width = projection->inputs,
            .group = rotated && projection->rotation.block >= TRIT_BLOCK ? TRIT_BLOCK : PLAIN_GROUP,
            .inputs = rotated ? product->rotated : product->plain,
            .results = results,
            .result_stride = projection->outputs,
            .panel_values = panel_values(host),
        };
        job.span = LESSER(job.group, job.tiled->trits_per_scale);
        job.levels = has_levels(job.parts);
        job.terms = job.levels && host->op->kind == OP_HEAD ? HEAD_TERMS : 1;
        for (uint32_t i = 0; part < projection->part_count && joins(&job, i); i++, part++) {
            job.tile_count += job.tiled[i].tile_count;
            results += job.parts[i].matrix.outputs;
        }
        if (job.span || job.levels)
            pool_run(host->pool, job.levels ? quantize_column : quantize_slice, &job,
                     product->rows);
        job.items =
            LESSER(job.tile_count * product->batch_count, pool_size(host->pool) * ITEMS_PER_WORKER);
        pool_run(host->pool, multiply_tiles, &job, job.items);
    }
}

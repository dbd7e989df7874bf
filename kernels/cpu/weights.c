// Copies the matrices out of the file, into tiles that the loops read from end to end.
#include "kernels/cpu/cpu.h"

#include "runtime/base/log.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WINDOW_BYTES (16 * MIB) // of the file, in memory at once

static struct tiled_matrix size_tiles(const struct matrix *matrix, uint32_t tile_rows)
{
    uint32_t per_scale = matrix->format->trits_per_scale;
    size_t bytes = tile_rows * matrix_row_bytes(matrix);
    if (per_scale) {
        bytes = cpu_code_bytes(matrix, tile_rows);
        bytes += bytes * 4 / per_scale * sizeof(uint16_t);
    }
    return (struct tiled_matrix){.tile_bytes = ROUND_UP(bytes, 64),
                                 .tile_count = DIVIDE_UP(matrix->outputs, tile_rows),
                                 .trits_per_scale = per_scale};
}

static size_t all_tile_bytes(const struct host *host)
{
    size_t bytes = 0;
    for (uint32_t number = 0; number < PRODUCT_ROLES * host->ops->count; number++) {
        const struct projection *projection = host_projection(host->ops, number);
        for (uint32_t i = 0; i < projection->part_count; i++) {
            struct tiled_matrix tiled =
                size_tiles(&projection->parts[i].matrix, cpu_loops(host)->tile_rows);
            bytes += tiled.tile_bytes * tiled.tile_count * host_copies(host->ops, number);
        }
    }
    return bytes;
}

void cpu_lay_out_weights(struct host *host, struct cpu *cpu)
{
    cpu->matrices = host_take(host, &host->footprint.work, (size_t)PRODUCT_ROLES * host->ops->count,
                              sizeof *cpu->matrices);
    cpu->weights = HOST_TAKE(host, weights, uint8_t, all_tile_bytes(host));
}

struct copy {
    const struct matrix *matrix;
    const struct tiled_matrix *tiled;
    uint32_t tile_rows, first_tile, all_tiles;
    atomic_bool scales_differ; // within some block
};

static void copy_trit_row(struct copy *copy, uint8_t *tile, size_t place, const uint8_t *row)
{
    const struct matrix *matrix = copy->matrix;
    size_t stride = copy->tile_rows;
    uint32_t *codes = (uint32_t *)tile + place;
    uint16_t *scales = (uint16_t *)(tile + cpu_code_bytes(matrix, copy->tile_rows)) + place;
    bool differ = false;
    for (uint32_t index = 0; index < DIVIDE_UP(matrix->inputs, TRIT_BLOCK); index++) {
        struct trit_block block;
        matrix->format->read_trits(&block, row, matrix->inputs, index);
#pragma GCC unroll 8
        for (size_t at = 0; at < sizeof block.codes; at += sizeof *codes, codes += stride)
            memcpy(codes, block.codes + at, sizeof *codes);
        for (uint32_t i = 0; i * matrix->format->trits_per_scale < TRIT_BLOCK;
             i++, scales += stride)
            *scales = block.scales[i];
        differ |= block.scales[0] != block.scales[1];
    }
    if (differ)
        atomic_store_explicit(&copy->scales_differ, true, memory_order_relaxed);
}

static void copy_dense_row(const struct copy *copy, uint8_t *tile, size_t place, const uint8_t *row)
{
    const struct format *format = copy->matrix->format;
    size_t row_bytes = matrix_row_bytes(copy->matrix);
    size_t chunk_bytes = (size_t)DENSE_CHUNK / format->block_values * format->block_bytes;
    for (size_t at = 0; at < row_bytes; at += chunk_bytes) {
        size_t bytes = LESSER(chunk_bytes, row_bytes - at);
        memcpy(tile + at * copy->tile_rows + place * bytes, row + at, bytes);
    }
}

// Tiles and rows are both counted on through the experts.
static uint32_t first_row_of(const struct copy *copy, uint32_t tile)
{
    uint32_t tiles = copy->tiled->tile_count;
    return tile / tiles * copy->matrix->outputs + tile % tiles * copy->tile_rows;
}

// Rows past the matrix's last stay zero, and their results are dropped.
static void copy_tile(void *context, uint32_t item, uint32_t worker)
{
    (void)worker;
    struct copy *copy = context;
    const struct matrix *matrix = copy->matrix;
    uint32_t index = copy->first_tile + item, first = first_row_of(copy, index);
    uint8_t *tile = copy->tiled->tiles + index * copy->tiled->tile_bytes;
    for (size_t place = 0; place < first_row_of(copy, index + 1) - first; place++) {
        const uint8_t *row = matrix->data + (first + place) * matrix_row_bytes(matrix);
        if (matrix->format->read_trits)
            copy_trit_row(copy, tile, place, row);
        else
            copy_dense_row(copy, tile, place, row);
    }
}

// Q2_0 files often repeat each scale of a model with blocks of 128. Dropping the repeats saves
// reading them, and gives the same logits as that model's other packings.
static void drop_repeated_scales(const struct copy *copy, struct tiled_matrix *tiled)
{
    size_t line = copy->tile_rows * sizeof(uint16_t);
    for (size_t index = 0; index < copy->all_tiles; index++) {
        uint8_t *scales = tiled->tiles + index * tiled->tile_bytes +
                          cpu_code_bytes(copy->matrix, copy->tile_rows);
        for (size_t block = 1; block < DIVIDE_UP(copy->matrix->inputs, TRIT_BLOCK); block++)
            memcpy(scales + block * line, scales + 2 * block * line, line);
    }
    tiled->trits_per_scale = TRIT_BLOCK;
}

static void copy_matrix(const struct host *host, const struct matrix *matrix, uint32_t copies,
                        struct tiled_matrix *tiled, struct progress *progress)
{
    struct copy copy = {matrix, tiled, .tile_rows = cpu_loops(host)->tile_rows,
                        .all_tiles = copies * tiled->tile_count};
    uint32_t window = (uint32_t)DIVIDE_UP(WINDOW_BYTES, tiled->tile_bytes);
    for (; copy.first_tile < copy.all_tiles; copy.first_tile += window) {
        uint32_t tiles = LESSER(window, copy.all_tiles - copy.first_tile);
        pool_run(host->pool, copy_tile, &copy, tiles);
        uint32_t first = first_row_of(&copy, copy.first_tile);
        matrix_release_rows(matrix, first, first_row_of(&copy, copy.first_tile + tiles) - first);
        progress_advance(progress, tiles * tiled->tile_bytes);
    }
    if (tiled->trits_per_scale == TRIT_BLOCK / 2 && !copy.scales_differ)
        drop_repeated_scales(&copy, tiled);
}

void cpu_load_weights(struct host *host)
{
    const struct cpu *cpu = host->own;
    uint8_t *next = cpu->weights;
    size_t bytes = all_tile_bytes(host), into_page = (uintptr_t)next % (size_t)getpagesize();
    madvise(next - into_page, into_page + bytes, MADV_HUGEPAGE);

    struct progress progress = progress_begin("loading weights", bytes);
    for (uint32_t number = 0; number < PRODUCT_ROLES * host->ops->count; number++) {
        const struct projection *projection = host_projection(host->ops, number);
        for (uint32_t i = 0; i < projection->part_count; i++) {
            struct tiled_matrix *tiled = &cpu->matrices[number][i];
            *tiled = size_tiles(&projection->parts[i].matrix, cpu_loops(host)->tile_rows);
            tiled->tiles = next;
            uint32_t copies = host_copies(host->ops, number);
            next += tiled->tile_bytes * tiled->tile_count * copies;
            copy_matrix(host, &projection->parts[i].matrix, copies, tiled, &progress);
        }
    }
}

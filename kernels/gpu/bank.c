#include "kernels/gpu/bank.h"

#include "kernels/gpu/pack.h"
#include "runtime/base/log.h"

#include <stdatomic.h>
#include <string.h>

static struct bank bank_for(const struct projection *projection, const struct projection_part *part)
{
    uint32_t trits = part->matrix.format->trits_per_scale;
    uint32_t hadamard = part->rotated ? projection->rotation.block : 0;
    // A rotation spreads outliers over its block. Without one they need finer scales.
    return (struct bank){.parts = part,
                         .inputs = part->matrix.inputs,
                         .scales = trits ? TILE_INPUTS / trits : 0,
                         .hadamard = hadamard,
                         .group = LESSER(trits, GREATER(hadamard, 32))};
}

static bool belong_together(const struct bank *a, const struct bank *b)
{
    return a->hadamard == b->hadamard && a->scales == b->scales &&
           (a->scales || a->parts->matrix.format == b->parts->matrix.format);
}

uint32_t banks_of(struct bank banks[PROJECTION_PARTS_MAX], const struct projection *projection)
{
    uint32_t count = 0, outputs = 0;
    for (uint32_t i = 0; i < projection->part_count; i++) {
        struct bank next = bank_for(projection, &projection->parts[i]);
        next.first_output = outputs;
        if (count == 0 || !belong_together(&banks[count - 1], &next))
            banks[count++] = next;
        banks[count - 1].part_count++;
        banks[count - 1].outputs += next.parts->matrix.outputs;
        outputs += next.parts->matrix.outputs;
    }
    return count;
}

// Rows are stored, and uploaded, in strips: a row of tiles, or one row in the file's format.
static uint32_t strip_rows(const struct bank *bank)
{
    return bank->scales ? TILE_ROWS : 1;
}

static uint64_t strip_bytes(const struct bank *bank, uint32_t packing)
{
    return bank->scales
               ? (uint64_t)DIVIDE_UP(bank->inputs, TILE_INPUTS) * TILE_BYTES(packing, bank->scales)
               : matrix_row_bytes(&bank->parts->matrix);
}

uint64_t bank_bytes(const struct bank *bank, uint32_t packing)
{
    return DIVIDE_UP(bank->outputs, strip_rows(bank)) * strip_bytes(bank, packing);
}

uint64_t bank_feed_bytes(const struct bank *bank, uint32_t product)
{
    return bank->group
               ? (uint64_t)DIVIDE_UP(bank->inputs, TILE_INPUTS) * RECORD_BYTES(product, bank->group)
               : bank->inputs * sizeof(float);
}

// The matrix that holds a row of the bank; `row` becomes its number there.
static const struct matrix *matrix_with(const struct bank *bank, uint32_t *row)
{
    const struct projection_part *part = bank->parts;
    for (; *row >= part->matrix.outputs; part++)
        *row -= part->matrix.outputs;
    return &part->matrix;
}

struct filling {
    const struct bank *bank;
    uint32_t packing, first_strip;
    uint8_t *window;
    _Atomic(const struct matrix *) refused;
};

static void fill_strip(void *context, uint32_t item, uint32_t worker)
{
    (void)worker;
    struct filling *filling = context;
    const struct bank *bank = filling->bank;
    uint8_t *strip = filling->window + item * strip_bytes(bank, filling->packing);
    for (uint32_t lane = 0; lane < strip_rows(bank); lane++) {
        // The last row also fills the last tile's spare lanes.
        uint32_t row =
            LESSER((filling->first_strip + item) * strip_rows(bank) + lane, bank->outputs - 1);
        const struct matrix *matrix = matrix_with(bank, &row);
        const uint8_t *stored = matrix->data + row * matrix_row_bytes(matrix);
        if (!bank->scales)
            memcpy(strip, stored, matrix_row_bytes(matrix));
        else if (!pack_row(strip, lane, filling->packing, matrix, stored))
            filling->refused = matrix;
    }
}

static void release_rows(const struct bank *bank, uint32_t first, uint32_t end)
{
    while (first < LESSER(end, bank->outputs)) {
        uint32_t row = first;
        const struct matrix *matrix = matrix_with(bank, &row);
        uint32_t count = LESSER(end - first, matrix->outputs - row);
        matrix_release_rows(matrix, row, count);
        first += count;
    }
}

bool bank_upload(struct gpu *gpu, struct pool *pool, const struct bank *bank, uint32_t packing,
                 struct progress *progress, struct error *error)
{
    uint64_t bytes = strip_bytes(bank, packing);
    uint32_t rows = strip_rows(bank), strips = DIVIDE_UP(bank->outputs, rows);
    if (bytes > GPU_WINDOW_BYTES)
        return FAIL(error, "tensor %s has rows too long for the GPU; use --device cpu",
                    bank->parts->matrix.name);
    struct filling filling = {.bank = bank, .packing = packing, .window = gpu_window(gpu)};
    while (filling.first_strip < strips) {
        uint32_t first = filling.first_strip;
        uint32_t count = LESSER(strips - first, (uint32_t)(GPU_WINDOW_BYTES / bytes));
        pool_run(pool, fill_strip, &filling, count);
        const struct matrix *refused = filling.refused;
        if (refused)
            return FAIL(error,
                        "tensor %s holds weights of +2, which this board's ternary kernels cannot "
                        "multiply; use --board generic",
                        refused->name);
        release_rows(bank, first * rows, (first + count) * rows);
        if (!gpu_upload(gpu, bank->weights + first * bytes, count * bytes, error))
            return false;
        if (progress)
            progress_advance(progress, count * bytes);
        filling.first_strip += count;
    }
    return true;
}

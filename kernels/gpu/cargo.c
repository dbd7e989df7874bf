#include "kernels/gpu/cargo.h"

#include "kernels/gpu/pack.h"
#include "runtime/base/log.h"

#include <immintrin.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

bool cargo_equal(const struct cargo *a, const struct cargo *b)
{
    if (a->kind != b->kind || a->bytes != b->bytes)
        return false;
    if (a->kind != CARGO_WEIGHTS)
        return a->source == b->source;
    const struct bank *one = a->source, *other = b->source;
    return one->parts->matrix.data == other->parts->matrix.data && one->part_count == 1 &&
           other->part_count == 1 && bank_format(one) == bank_format(other) &&
           one->topic == other->topic && one->inputs == other->inputs &&
           one->outputs == other->outputs && one->first_row == other->first_row &&
           one->first_expert == other->first_expert && one->paired == other->paired;
}

uint32_t cargo_codebook_entries(const struct codebook *codebook)
{
    return codebook->width == 1 ? codebook->entries * codebook->entries : codebook->entries;
}

uint64_t cargo_codebook_bytes(const struct codebook *codebook)
{
    return sizeof(uint16_t) * cargo_codebook_entries(codebook) * GREATER(codebook->width, 2);
}

// The part that holds a row of one of the bank's experts. `row` becomes its number there, where the
// rows of all experts follow each other.
static const struct projection_part *part_with(const struct bank *bank, uint32_t expert,
                                               uint32_t *row)
{
    const struct projection_part *part = bank->parts;
    *row = bank->first_row + (bank->paired ? *row / 2 + *row % 2 * (bank->outputs / 2) : *row);
    for (; *row >= part->matrix.outputs; part++)
        *row -= part->matrix.outputs;
    *row += (bank->first_expert + expert) * part->matrix.outputs;
    return part;
}

// ---- Vectors, a word at a time ----

static uint32_t codebook_word(const struct codebook *codebook, uint32_t index)
{
    uint32_t low = index / 2 * 4 + index % 2, high = low + 2;
    if (codebook->width == 1) {
        low = index % codebook->entries;
        high = index / codebook->entries;
    }
    __m128 pair = {codebook->values[low], codebook->values[high]};
    return (uint32_t)_mm_cvtsi128_si32(
        _mm_cvtps_ph(pair / CODEBOOK_DIVISOR, _MM_FROUND_TO_NEAREST_INT));
}

static float bias_of(const struct bank *bank, uint32_t index)
{
    uint32_t row = index % bank->outputs;
    const float *biases = part_with(bank, index / bank->outputs, &row)->bias;
    return biases ? biases[row] : 0;
}

static uint32_t word_of(const struct cargo *cargo, uint32_t index)
{
    if (cargo->kind == CARGO_CODEBOOK)
        return codebook_word(cargo->source, index);
    union {
        float value;
        uint32_t word;
    } item = {cargo->kind == CARGO_BIASES ? bias_of(cargo->source, index)
                                          : ((const float *)cargo->source)[index]};
    if (cargo->kind == CARGO_TURNS)
        return (uint32_t)llround(ldexp(fmod(item.value / (2 * M_PI), 1), 32));
    return item.word;
}

static bool upload_vector(struct gpu *gpu, const struct cargo *cargo, struct error *error)
{
    for (uint64_t done = 0; done < cargo->bytes; done += GPU_WINDOW_BYTES) {
        uint64_t bytes = LESSER(cargo->bytes - done, GPU_WINDOW_BYTES);
        uint32_t *window = gpu_window(gpu);
        for (uint32_t i = 0; i < bytes / sizeof *window; i++)
            window[i] = word_of(cargo, (uint32_t)(done / sizeof *window) + i);
        if (!gpu_upload_behind(gpu, cargo->address + done, bytes, error))
            return false;
    }
    return true;
}

// ---- Weights, a strip at a time ----

// Strips that are on their way, and whose pages of the file are not needed again.
struct spent {
    const struct bank *bank;
    uint32_t first, end;
};

struct filling {
    const struct bank *bank;
    uint32_t packing, first_strip;
    struct spent *spent;
    uint8_t *window;
    _Atomic(const struct matrix *) refused;
};

static uint32_t strips_of_one(const struct bank *bank)
{
    return DIVIDE_UP(bank->outputs, bank_strip_rows(bank));
}

static void fill_strip(struct filling *filling, uint32_t item)
{
    const struct bank *bank = filling->bank;
    uint8_t *strip = filling->window + item * bank_strip_bytes(bank, filling->packing);
    uint32_t index = filling->first_strip + item, rows = bank_strip_rows(bank);
    for (uint32_t lane = 0; lane < rows; lane++) {
        // The last row also fills the last tile's spare lanes.
        uint32_t row = LESSER(index % strips_of_one(bank) * rows + lane, bank->outputs - 1);
        const struct matrix *matrix = &part_with(bank, index / strips_of_one(bank), &row)->matrix;
        size_t bytes = matrix_row_bytes(matrix);
        const uint8_t *stored = matrix->data + row * bytes;
        if (bank->topic == TOPIC_DENSE)
            memcpy(strip, stored, bytes);
        else if (bank->topic == TOPIC_BLOCKS)
            pack_units(strip, lane, bank_unit_bytes(bank), stored, bytes);
        else if (!pack_trits(strip, lane, filling->packing, matrix, stored))
            filling->refused = matrix;
    }
}

// Lets go of the file's pages, so that loading holds only a window of them.
static void release(const struct spent *spent)
{
    const struct bank *bank = spent->bank;
    if (!bank)
        return;
    uint32_t first = spent->first, end = spent->end;
    uint32_t strips = strips_of_one(bank), rows = bank_strip_rows(bank), before = 0;
    uint32_t from = bank->first_row + first * rows, to = bank->first_row + end * rows;
    for (const struct projection_part *part = bank->parts; part < bank->parts + bank->part_count;
         part++) {
        uint32_t outputs = part->matrix.outputs;
        if (bank->experts || bank->paired)
            matrix_release_rows(&part->matrix, (bank->first_expert + first / strips) * outputs,
                                (end / strips - first / strips) * outputs);
        else if (from < before + outputs && to > before)
            matrix_release_rows(&part->matrix, GREATER(from, before) - before,
                                LESSER(to, before + outputs) - GREATER(from, before));
        before += outputs;
    }
}

// Letting go takes the kernel a while, so it is one of the next window's jobs.
static void fill_or_release(void *context, uint32_t item, uint32_t worker)
{
    (void)worker;
    struct filling *filling = context;
    if (item == 0)
        release(filling->spent);
    else
        fill_strip(filling, item - 1);
}

static bool upload_weights(struct gpu *gpu, struct pool *pool, const struct cargo *cargo,
                           uint32_t packing, struct spent *spent, struct progress *progress,
                           struct error *error)
{
    const struct bank *bank = cargo->source;
    uint64_t bytes = bank_strip_bytes(bank, packing);
    if (bytes > GPU_WINDOW_BYTES)
        return FAIL(error, "tensor %s has rows too long for the GPU; use --device cpu",
                    bank->parts->matrix.name);
    struct filling filling = {.bank = bank, .packing = packing, .spent = spent};
    for (uint32_t first = 0, strips = (uint32_t)(cargo->bytes / bytes); first < strips;) {
        uint32_t count = LESSER(strips - first, (uint32_t)(GPU_WINDOW_BYTES / bytes));
        filling.first_strip = first;
        filling.window = gpu_window(gpu);
        pool_run(pool, fill_or_release, &filling, 1 + count);
        const struct matrix *refused = filling.refused;
        if (refused)
            return FAIL(error,
                        "tensor %s holds weights of +2, which this board's ternary kernels cannot "
                        "multiply; use --board generic",
                        refused->name);
        *spent = (struct spent){bank, first, first + count};
        if (!gpu_upload_behind(gpu, cargo->address + first * bytes, count * bytes, error))
            return false;
        progress_advance(progress, count * bytes);
        first += count;
    }
    return true;
}

bool cargo_upload(struct gpu *gpu, struct pool *pool, const struct cargo *cargo, uint32_t count,
                  uint32_t packing, struct error *error)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += cargo[i].kind == CARGO_WEIGHTS ? cargo[i].bytes : 0;
    struct progress progress = progress_begin("loading weights", total);
    struct spent spent = {0};
    for (uint32_t i = 0; i < count; i++)
        if (cargo[i].kind == CARGO_WEIGHTS
                ? !upload_weights(gpu, pool, &cargo[i], packing, &spent, &progress, error)
                : !upload_vector(gpu, &cargo[i], error))
            return false;
    release(&spent);
    return gpu_wait(gpu, error);
}

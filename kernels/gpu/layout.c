#include "kernels/gpu/layout.h"

#include "runtime/base/log.h"

#include <math.h>
#include <string.h>

enum {
    ALIGNMENT = 256,
    CARGO_PER_OP = 2 * (PROJECTION_PARTS_MAX + 1) + 5,
    SPLIT_ROWS_SPARE = 16, // beyond one for each slot, so that short prompts are spread too
};

// Few large allocations keep submissions cheap. The first walk finds their sizes, with no waste.
static const uint64_t BLOCK_BYTES = GIB;

struct carver {
    struct layout *layout;
    const struct method *method;
    uint32_t block;
    uint64_t used;
    uint64_t sizes[GPU_BLOCKS_MAX], addresses[GPU_BLOCKS_MAX];
    // The most that any op needs, for a column or a row.
    uint64_t feed_bytes[PROJECTION_PARTS_MAX];
    uint32_t projected, mixed, heads, attended;
};

static uint64_t carve(struct carver *carver, uint64_t bytes, uint64_t *account)
{
    bytes = ROUND_UP(bytes, ALIGNMENT);
    if (carver->used && carver->used + bytes > BLOCK_BYTES && carver->block + 1 < GPU_BLOCKS_MAX) {
        carver->block++;
        carver->used = 0;
    }
    uint64_t address = carver->addresses[carver->block] + carver->used;
    carver->used += bytes;
    carver->sizes[carver->block] = carver->used;
    *account += bytes;
    return address;
}

static uint64_t carve_cargo(struct carver *carver, struct cargo cargo)
{
    struct layout *layout = carver->layout;
    if (!cargo.source)
        return 0;
    for (const struct cargo *known = layout->cargo; known < layout->cargo + layout->cargo_count;
         known++)
        if (known->source == cargo.source && known->bytes == cargo.bytes &&
            known->kind == cargo.kind &&
            (!cargo.bank ||
             (cargo.bank->part_count == 1 && known->bank->part_count == 1 &&
              known->bank->parts->matrix.format == cargo.bank->parts->matrix.format)))
            return known->address;
    cargo.address = carve(carver, cargo.bytes, &layout->footprint.weights);
    layout->cargo[layout->cargo_count++] = cargo;
    return cargo.address;
}

static uint64_t carve_floats(struct carver *carver, const float *values, uint32_t count)
{
    return carve_cargo(carver,
                       (struct cargo){CARGO_FLOATS, values, .bytes = count * sizeof *values});
}

static void place_projection(struct carver *carver, struct placed_projection *placed,
                             const struct projection *projection)
{
    placed->bank_count = banks_of(placed->banks, projection);
    for (uint32_t i = 0; i < placed->bank_count; i++) {
        struct bank *bank = &placed->banks[i];
        bank->weights =
            carve_cargo(carver, (struct cargo){CARGO_BANK, bank->parts->matrix.data, bank,
                                               .bytes = bank_bytes(bank, carver->method->packing)});
        uint64_t feed_bytes = bank_feed_bytes(bank, carver->method->arithmetic.product);
        carver->feed_bytes[i] = GREATER(carver->feed_bytes[i], feed_bytes);
        if (bank->hadamard)
            placed->signs = carve_floats(carver, projection->rotation.signs, bank->inputs);
    }
}

static void place_attention(struct carver *carver, struct placed_op *placed)
{
    const struct attention *attention = &placed->op->attention;
    struct layout *layout = carver->layout;
    placed->attention.query_norm =
        carve_floats(carver, attention->query_norm, attention->head_size);
    placed->attention.key_norm = carve_floats(carver, attention->key_norm, attention->head_size);
    if (attention->rope.pairs)
        placed->attention.turns =
            carve_cargo(carver, (struct cargo){CARGO_TURNS, attention->rope.frequencies,
                                               .bytes = attention->rope.pairs * sizeof(uint32_t)});
    uint64_t page_bytes =
        sizeof(uint16_t) * 2 * PAGE_TOKENS * attention->kv_heads * attention->head_size;
    placed->attention.cache =
        carve(carver, layout->capacity.pages * page_bytes, &layout->footprint.kv);
    carver->heads = attention->heads;
    carver->attended = attention->heads * attention->head_size;
}

static void place_delta_net(struct carver *carver, struct placed_op *placed)
{
    const struct delta_net *net = &placed->op->delta_net;
    struct layout *layout = carver->layout;
    placed->delta_net.convolution =
        carve_floats(carver, net->convolution, delta_net_channels(net) * CONVOLUTION_TAPS);
    placed->delta_net.decay_rate = carve_floats(carver, net->decay_rate, net->value_heads);
    placed->delta_net.decay_bias = carve_floats(carver, net->decay_bias, net->value_heads);
    placed->delta_net.head_norm = carve_floats(carver, net->head_norm, net->head_size);
    uint64_t state = sizeof(float) * net->value_heads * net->head_size * net->head_size;
    uint64_t tails =
        sizeof(float) * 2 * (DELTA_HISTORY + layout->capacity.pending) * layout_tail_stride(net);
    placed->delta_net.states =
        carve(carver, layout->capacity.slots * state, &layout->footprint.state);
    placed->delta_net.tails = carve(carver, layout->capacity.slots * ROUND_UP(tails, ALIGNMENT),
                                    &layout->footprint.state);
    carver->mixed = net->value_heads * net->head_size;
}

static struct step_offsets step_offsets(const struct layout *layout)
{
    const struct capacity *capacity = &layout->capacity;
    const uint32_t word = sizeof(uint32_t);
    struct step_offsets at = {.runs = sizeof(struct step_counts)};
    at.rows = at.runs + capacity->slots * (uint32_t)sizeof(struct step_run);
    at.output_rows = at.rows + capacity->rows * (uint32_t)sizeof(struct step_row);
    at.split_rows = at.output_rows + capacity->outputs * word;
    at.pages = at.split_rows + layout->split_rows * word;
    at.end = at.pages + capacity->slots * capacity->sequence_pages * word;
    return at;
}

static void place_work(struct carver *carver)
{
    struct layout *layout = carver->layout;
    uint64_t *work = &layout->footprint.work;
    uint64_t rows = layout->capacity.rows, outputs = layout->capacity.outputs;
    uint64_t spread = LESSER(carver->method->arithmetic.spread, layout->capacity.sequence_pages);
    uint64_t partials = rows + layout->split_rows * (spread - 1);
    uint64_t mixed = GREATER(rows * carver->mixed, partials * carver->attended);
    uint32_t vocabulary = layout->ops->vocabulary;

    layout->offsets = step_offsets(layout);
    layout->step = carve(carver, layout->offsets.end, work);
    layout->residual = carve(carver, rows * layout->ops->width * sizeof(float), work);
    layout->projected =
        carve(carver, rows * layout_stride(carver->projected) * sizeof(float), work);
    layout->mixed = carve(carver, mixed * sizeof(float), work);
    layout->queries = carve(carver, rows * carver->attended * sizeof(float), work);
    layout->statistics = carve(carver, partials * carver->heads * 2 * sizeof(float), work);
    for (uint32_t i = 0; i < PROJECTION_PARTS_MAX; i++)
        layout->feeds[i] = carve(carver, (rows + FEED_SPARE_COLUMNS) * carver->feed_bytes[i], work);
    layout->logits = carve(carver, outputs * layout_stride(vocabulary) * sizeof(float), work);
    layout->peaks =
        carve(carver, outputs * DIVIDE_UP(vocabulary, SURVEY_CHUNK) * sizeof(float), work);
    layout->draws = carve(carver, outputs * sizeof(struct draw_record), work);
}

static void walk(struct carver *carver)
{
    struct layout *layout = carver->layout;
    carver->block = carver->used = layout->cargo_count = 0;
    layout->footprint = (struct footprint){0};
    for (uint32_t i = 0; i < layout->ops->count; i++) {
        const struct op *op = &layout->ops->ops[i];
        struct placed_op *placed = &layout->placed[i];
        placed->op = op;
        placed->norm = carve_floats(carver, op->norm, layout->ops->width);
        place_projection(carver, &placed->in, &op->in);
        place_projection(carver, &placed->out, &op->out);
        if (op->kind == OP_ATTENTION)
            place_attention(carver, placed);
        if (op->kind == OP_DELTA_NET)
            place_delta_net(carver, placed);
        if (op->kind != OP_EMBED && op->kind != OP_HEAD)
            carver->projected = GREATER(carver->projected, op->in.outputs);
    }
    place_work(carver);
}

static struct carver *measure(struct layout *layout, struct arena *arena,
                              const struct method *method, const struct op_list *ops,
                              const struct capacity *capacity)
{
    *layout = (struct layout){
        .ops = ops,
        .capacity = *capacity,
        .split_rows = LESSER(capacity->rows, capacity->slots + SPLIT_ROWS_SPARE),
        .placed = TAKE(arena, struct placed_op, ops->count),
        .cargo = TAKE(arena, struct cargo, (size_t)ops->count * CARGO_PER_OP),
    };
    struct carver *carver = TAKE(arena, struct carver, 1);
    carver->layout = layout;
    carver->method = method;
    walk(carver);
    return carver;
}

static uint64_t shared_bytes(const struct layout *layout)
{
    size_t each =
        sizeof(struct draw_record) + sizeof(uint32_t) + ADJUSTMENTS_MAX * sizeof(struct adjustment);
    return layout->capacity.outputs * each + layout->offsets.end;
}

struct footprint layout_measure(const struct method *method, const struct op_list *ops,
                                const struct capacity *capacity)
{
    struct arena arena = {0};
    struct layout layout;
    measure(&layout, &arena, method, ops, capacity);
    layout.footprint.work += shared_bytes(&layout) + GPU_WINDOW_BYTES;
    arena_free(&arena);
    return layout.footprint;
}

static bool place_shared(struct layout *layout, struct gpu *gpu, struct error *error)
{
    size_t outputs = layout->capacity.outputs;
    layout->draw_records =
        gpu_allocate_shared(gpu, shared_bytes(layout), &layout->host_draws, error);
    if (!layout->draw_records)
        return false;
    layout->tokens = (uint32_t *)(layout->draw_records + outputs);
    layout->adjustments = (struct adjustment *)(layout->tokens + outputs);
    layout->step_bytes = (uint8_t *)(layout->adjustments + outputs * ADJUSTMENTS_MAX);
    uint64_t to_device = layout->host_draws - (uintptr_t)layout->draw_records;
    layout->host_tokens = (uintptr_t)layout->tokens + to_device;
    layout->host_adjustments = (uintptr_t)layout->adjustments + to_device;
    layout->host_step = (uintptr_t)layout->step_bytes + to_device;
    return true;
}

bool layout_place(struct layout *layout, struct arena *arena, struct gpu *gpu,
                  const struct method *method, const struct op_list *ops,
                  const struct capacity *capacity, struct error *error)
{
    struct carver *carver = measure(layout, arena, method, ops, capacity);
    for (uint32_t i = 0; i <= carver->block; i++)
        if (!gpu_allocate(gpu, carver->sizes[i], &carver->addresses[i], error))
            return false;
    walk(carver);
    return place_shared(layout, gpu, error);
}

static bool upload_vector(struct gpu *gpu, const struct cargo *cargo, struct error *error)
{
    for (uint64_t done = 0; done < cargo->bytes; done += GPU_WINDOW_BYTES) {
        uint64_t bytes = LESSER(cargo->bytes - done, GPU_WINDOW_BYTES);
        const float *values = (const float *)cargo->source + done / sizeof *values;
        uint32_t *turns = memcpy(gpu_window(gpu), values, bytes);
        for (size_t i = 0; cargo->kind == CARGO_TURNS && i < bytes / sizeof *turns; i++)
            turns[i] = (uint32_t)llround(ldexp(fmod(values[i] / (2 * M_PI), 1), 32));
        if (!gpu_upload(gpu, cargo->address + done, bytes, error))
            return false;
    }
    return true;
}

bool layout_upload(const struct layout *layout, struct gpu *gpu, struct pool *pool,
                   const struct method *method, struct error *error)
{
    const struct cargo *end = layout->cargo + layout->cargo_count;
    uint64_t total = 0;
    for (const struct cargo *cargo = layout->cargo; cargo < end; cargo++)
        total += cargo->bank ? cargo->bytes : 0;
    struct progress progress = progress_begin("loading weights", total);
    for (const struct cargo *cargo = layout->cargo; cargo < end; cargo++)
        if (cargo->bank ? !bank_upload(gpu, pool, cargo->bank, method->packing, &progress, error)
                        : !upload_vector(gpu, cargo, error))
            return false;
    return true;
}

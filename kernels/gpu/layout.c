#include "kernels/gpu/layout.h"

enum {
    ALIGNMENT = 256,
    CARGO_PER_OP = 4 * SIDE_COUNT * BANKS_MAX + 5,
    SPLIT_ROWS_SPARE = 16, // beyond one for each slot, so that short prompts are spread too
};

// Few large allocations keep submissions cheap. The first walk finds their sizes, with no waste.
static const uint64_t BLOCK_BYTES = GIB;

struct carver {
    struct layout *layout;
    const struct method *method;
    uint32_t block;
    uint64_t used_bytes;
    uint64_t sizes[GPU_BLOCKS_MAX], addresses[GPU_BLOCKS_MAX];
    // The most that any op needs.
    uint64_t feed_bytes[FEEDS_MAX];
    uint32_t projected, mixed, heads, attended, experts, used, expert_projected;
};

static uint64_t carve(struct carver *carver, uint64_t bytes, uint64_t *account)
{
    bytes = ROUND_UP(bytes, ALIGNMENT);
    if (carver->used_bytes && carver->used_bytes + bytes > BLOCK_BYTES &&
        carver->block + 1 < GPU_BLOCKS_MAX) {
        carver->block++;
        carver->used_bytes = 0;
    }
    uint64_t address = carver->addresses[carver->block] + carver->used_bytes;
    carver->used_bytes += bytes;
    carver->sizes[carver->block] = carver->used_bytes;
    *account += bytes;
    return address;
}

static uint64_t carve_cargo(struct carver *carver, enum cargo_kind kind, const void *source,
                            uint64_t bytes)
{
    struct layout *layout = carver->layout;
    struct cargo cargo = {kind, source, bytes};
    if (!source || !bytes)
        return 0;
    for (uint32_t i = 0; i < layout->cargo_count; i++)
        if (cargo_equal(&layout->cargo[i], &cargo))
            return layout->cargo[i].address;
    cargo.address = carve(carver, bytes, &layout->footprint.weights);
    layout->cargo[layout->cargo_count++] = cargo;
    return cargo.address;
}

static uint64_t carve_floats(struct carver *carver, const float *values, uint32_t count)
{
    return carve_cargo(carver, CARGO_FLOATS, values, count * sizeof *values);
}

static void place_bank(struct carver *carver, struct bank *bank,
                       const struct projection *projection)
{
    const struct codebook *codebook = bank_format(bank)->codebook;
    bank->weights =
        carve_cargo(carver, CARGO_WEIGHTS, bank, bank_bytes(bank, carver->method->packing));
    if (bank->biased)
        bank->biases = carve_cargo(carver, CARGO_BIASES, bank,
                                   sizeof(float) * bank->outputs * GREATER(bank->experts, 1));
    if (codebook)
        bank->codebook =
            carve_cargo(carver, CARGO_CODEBOOK, codebook, cargo_codebook_bytes(codebook));
    if (bank->hadamard)
        bank->signs = carve_floats(carver, projection->rotation.signs, bank->inputs);
}

// Banks that read the same thing share a feed. The first two sides read the same vector.
static void place_banks(struct carver *carver, struct placed_op *placed)
{
    const struct op *op = placed->op;
    const struct projection *projections[] = {&op->in, &op->experts.gate_up, &op->out,
                                              &op->experts.down};
    const struct bank *makers[FEEDS_MAX];
    banks_of(placed->sides, op, carver->method);
    for (uint32_t side = 0, count = 0, first = 0; side < SIDE_COUNT; side++) {
        first = side >= SIDE_OUT ? count : 0;
        FOR_EACH_BANK (bank, &placed->sides[side]) {
            place_bank(carver, bank, projections[side]);
            bank->norms = op->kind == OP_EXPERTS && side == SIDE_IN && bank->topic == TOPIC_DENSE &&
                          !bank->hadamard && !placed->earlier_choices;
            if (bank->norms)
                continue;
            uint32_t i = first;
            while (i < count &&
                   (makers[i]->topic != bank->topic || makers[i]->group != bank->group ||
                    makers[i]->hadamard != bank->hadamard || makers[i]->signs != bank->signs))
                i++;
            bank->feed = i;
            bank->makes_feed =
                i == count && (side < SIDE_OUT || !placed->sides[side - SIDE_OUT].all->paired);
            if (i == count)
                makers[count++] = bank;
            uint64_t columns = (uint64_t)carver->layout->capacity.rows *
                               (side == SIDE_DOWN ? op->experts.used : 1);
            uint64_t bytes = (columns + FEED_SPARE_COLUMNS) * bank_feed_bytes(bank, carver->method);
            carver->feed_bytes[i] = GREATER(carver->feed_bytes[i], bytes);
        }
    }
}

static void place_attention(struct carver *carver, struct placed_op *placed)
{
    const struct attention *attention = &placed->op->attention;
    struct layout *layout = carver->layout;
    uint32_t size = attention->head_size;
    bool whole = attention->whole_norm;
    placed->attention.query_norm =
        carve_floats(carver, attention->query_norm, size * (whole ? attention->heads : 1));
    placed->attention.key_norm =
        carve_floats(carver, attention->key_norm, size * (whole ? attention->kv_heads : 1));
    placed->attention.sinks = carve_floats(carver, attention->sinks, attention->heads);
    placed->attention.turns = carve_cargo(carver, CARGO_TURNS, attention->rope.frequencies,
                                          attention->rope.pairs * sizeof(uint32_t));
    uint64_t page_bytes = sizeof(uint16_t) * 2 * PAGE_TOKENS * attention->kv_heads * size;
    placed->attention.cache =
        carve(carver, layout->capacity.pages * page_bytes, &layout->footprint.kv);
    // A layer's pages are one allocation.
    uint64_t most = carver->method->features.block_bytes_max;
    layout->footprint.pages_max =
        (uint32_t)LESSER((most ? most : 4 * GIB - 4) / page_bytes, UINT32_MAX);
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
    layout->projected =
        carve(carver, rows * layout_stride(carver->projected) * sizeof(float), work);
    layout->mixed = carve(carver, mixed * sizeof(float), work);
    layout->queries = carve(carver, rows * carver->attended * sizeof(float), work);
    layout->statistics = carve(carver, partials * carver->heads * 2 * sizeof(float), work);
    for (uint32_t i = 0; i < FEEDS_MAX; i++)
        layout->feeds[i] = carve(carver, carver->feed_bytes[i], work);
    layout->logits = carve(carver, outputs * layout_stride(vocabulary) * sizeof(float), work);
    layout->peaks =
        carve(carver, outputs * DIVIDE_UP(vocabulary, SURVEY_CHUNK) * sizeof(float), work);
    layout->draws = carve(carver, outputs * sizeof(struct draw_record), work);
}

static void place_route(struct carver *carver)
{
    struct layout *layout = carver->layout;
    uint64_t *work = &layout->footprint.work, rows = layout->capacity.rows,
             columns = rows * carver->used;
    layout->shared_column = (uint32_t)columns;
    layout->item_room = carver->experts + (uint32_t)columns / EXPERT_ITEM_ROWS;
    layout->items =
        carve(carver, sizeof(struct expert_item) * EXPERT_LISTS * layout->item_room, work);
    layout->tallies = carve(carver, (EXPERT_LISTS + 1) * sizeof(uint32_t), work);
    layout->sources = carve(carver, columns * sizeof(uint32_t), work);
    layout->choices = carve(carver, (columns + rows) * 2 * sizeof(uint32_t), work);
    layout->expert_projected =
        carve(carver, columns * carver->expert_projected * sizeof(float), work);
    layout->expert_results =
        carve(carver, (columns + rows) * layout->ops->width * sizeof(float), work);
}

static void note_experts(struct carver *carver, const struct placed_op *placed)
{
    const struct experts *experts = &placed->op->experts;
    carver->experts = experts->count;
    carver->used = experts->used;
    if (!placed->sides[SIDE_GATE_UP].all->paired)
        carver->expert_projected = experts->gate_up.outputs;
}

static void walk(struct carver *carver)
{
    struct layout *layout = carver->layout;
    carver->block = carver->used_bytes = layout->cargo_count = 0;
    layout->footprint = (struct footprint){0};
    for (uint32_t i = 0; i < COUNT_OF(layout->residuals); i++)
        layout->residuals[i] =
            carve(carver, sizeof(float) * layout->capacity.rows * layout->ops->width,
                  &layout->footprint.work);
    for (uint32_t i = 0, stream = 0, choices = 0; i < layout->ops->count; i++) {
        const struct op *op = &layout->ops->ops[i];
        struct placed_op *placed = &layout->placed[i];
        placed->op = op;
        placed->earlier_choices = choices;
        placed->earlier_residual = layout->residuals[stream];
        stream ^= choices != 0;
        placed->residual = layout->residuals[stream];
        choices = op->kind == OP_EXPERTS ? op->experts.used + (op->out.part_count != 0) : 0;
        placed->norm = carve_floats(carver, op->norm, layout->ops->width);
        place_banks(carver, placed);
        if (op->kind == OP_ATTENTION)
            place_attention(carver, placed);
        if (op->kind == OP_DELTA_NET)
            place_delta_net(carver, placed);
        if (op->kind == OP_EXPERTS)
            note_experts(carver, placed);
        if (op->kind != OP_EMBED && op->kind != OP_HEAD)
            carver->projected = GREATER(carver->projected, op->in.outputs);
    }
    place_work(carver);
    if (carver->experts)
        place_route(carver);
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
    layout.footprint.work += shared_bytes(&layout) + (uint64_t)GPU_WINDOWS * GPU_WINDOW_BYTES;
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

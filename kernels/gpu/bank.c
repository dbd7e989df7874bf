#include "kernels/gpu/bank.h"

enum { DENSE_ROWS_MAX = 1024 }; // routers and gates have fewer, and need more digits than f16 has

static struct bank bank_for(const struct projection *projection, const struct projection_part *part,
                            bool may_be_dense)
{
    const struct matrix *matrix = &part->matrix;
    uint32_t trits = matrix->format->trits_per_scale;
    uint32_t hadamard = part->rotated ? projection->rotation.block : 0;
    bool dense =
        may_be_dense && matrix->format->block_values == 1 && matrix->outputs <= DENSE_ROWS_MAX;
    // A rotation spreads outliers over its block. Without one they need finer scales.
    return (struct bank){.parts = part,
                         .topic = trits   ? TOPIC_TERNARY
                                  : dense ? TOPIC_DENSE
                                          : TOPIC_BLOCKS,
                         .inputs = matrix->inputs,
                         .scales = trits ? TILE_INPUTS / trits : 0,
                         .hadamard = hadamard,
                         .group = LESSER(trits, GREATER(hadamard, 32))};
}

static bool belong_together(const struct bank *a, const struct bank *b)
{
    return a->topic == b->topic && a->hadamard == b->hadamard && a->scales == b->scales &&
           (a->topic == TOPIC_TERNARY || bank_format(a) == bank_format(b));
}

static void gather_parts(struct banks *banks, const struct projection *projection, uint32_t experts,
                         bool may_be_dense)
{
    uint32_t outputs = 0;
    for (uint32_t i = 0; i < projection->part_count; i++) {
        struct bank next = bank_for(projection, &projection->parts[i], may_be_dense && !experts);
        next.first_output = outputs;
        next.experts = experts;
        if (banks->count == 0 || !belong_together(&banks->all[banks->count - 1], &next))
            banks->all[banks->count++] = next;
        struct bank *last = &banks->all[banks->count - 1];
        last->part_count++;
        last->outputs += next.parts->matrix.outputs;
        last->biased |= next.parts->bias != NULL;
        outputs += next.parts->matrix.outputs;
    }
}

// An f16 feed needs no scales, so the product before it can write it element by element.
static void pair_if_possible(struct banks *gate_up, const struct banks *down)
{
    struct bank *first = gate_up->all;
    first->paired = down->count == 1 && down->all->topic == TOPIC_BLOCKS && !down->all->hadamard &&
                    first->topic == TOPIC_BLOCKS && first->outputs == 2 * down->all->inputs;
}

// Halves banks, by experts or else by rows, until each fits one allocation.
static void cut_large_banks(struct banks *banks, uint64_t bytes_max)
{
    FOR_EACH_BANK (bank, banks) {
        while (bank_bytes(bank, PACKING_CODES) > bytes_max && banks->count < BANKS_MAX &&
               (bank->experts ? bank->experts > 1 : !bank->paired)) {
            struct bank *rest = &banks->all[banks->count++];
            *rest = *bank;
            if (bank->experts) {
                bank->experts /= 2;
                rest->experts -= bank->experts;
                rest->first_expert += bank->experts;
            } else {
                bank->outputs /= 2;
                rest->outputs -= bank->outputs;
                rest->first_row += bank->outputs;
                rest->first_output += bank->outputs;
            }
        }
    }
}

void banks_of(struct banks sides[SIDE_COUNT], const struct op *op, const struct method *method)
{
    for (enum side side = 0; side < SIDE_COUNT; side++)
        sides[side] = (struct banks){0};
    gather_parts(&sides[SIDE_IN], &op->in, 0, op->kind != OP_EMBED);
    gather_parts(&sides[SIDE_OUT], &op->out, 0, true);
    if (op->kind == OP_FEED_FORWARD || op->kind == OP_EXPERTS)
        pair_if_possible(&sides[SIDE_IN], &sides[SIDE_OUT]);
    if (op->kind == OP_EXPERTS) {
        gather_parts(&sides[SIDE_GATE_UP], &op->experts.gate_up, op->experts.count, false);
        gather_parts(&sides[SIDE_DOWN], &op->experts.down, op->experts.count, false);
        pair_if_possible(&sides[SIDE_GATE_UP], &sides[SIDE_DOWN]);
    }
    for (enum side side = 0; side < SIDE_COUNT; side++)
        cut_large_banks(&sides[side], method->bank_bytes_max);
}

bool ops_are_exact(const struct op_list *ops)
{
    bool ternary = false;
    for (const struct op *op = ops->ops; op < ops->ops + ops->count; op++) {
        if (op->kind == OP_EXPERTS)
            return false;
        ternary |= op->in.parts->matrix.format->trits_per_scale != 0;
    }
    return ternary;
}

uint32_t bank_product(const struct bank *bank, const struct method *method)
{
    return bank->topic == TOPIC_TERNARY  ? method->arithmetic.product
           : bank->topic == TOPIC_BLOCKS ? PRODUCT_F16
                                         : PRODUCT_FLOAT;
}

uint32_t bank_block_inputs(const struct bank *bank)
{
    uint32_t values = bank_format(bank)->block_values;
    return bank->topic == TOPIC_TERNARY ? TILE_INPUTS : values == 1 ? 64 : GREATER(values, 128);
}

uint32_t bank_unit_bytes(const struct bank *bank)
{
    return bank_block_inputs(bank) / bank_format(bank)->block_values *
           bank_format(bank)->block_bytes;
}

uint32_t bank_strip_rows(const struct bank *bank)
{
    return bank->topic == TOPIC_DENSE ? 1 : TILE_ROWS;
}

uint64_t bank_strip_bytes(const struct bank *bank, uint32_t packing)
{
    if (bank->topic == TOPIC_DENSE)
        return matrix_row_bytes(&bank->parts->matrix);
    uint64_t blocks = bank_blocks(bank);
    return blocks * (bank->topic == TOPIC_TERNARY ? TILE_BYTES(packing, bank->scales)
                                                  : TILE_ROWS * bank_unit_bytes(bank));
}

uint64_t bank_bytes(const struct bank *bank, uint32_t packing)
{
    return bank_strip_bytes(bank, packing) * DIVIDE_UP(bank->outputs, bank_strip_rows(bank)) *
           GREATER(bank->experts, 1);
}

uint64_t bank_feed_bytes(const struct bank *bank, const struct method *method)
{
    if (bank->topic == TOPIC_DENSE)
        return bank->inputs * sizeof(float);
    return (uint64_t)DIVIDE_UP(bank->inputs, TILE_INPUTS) *
           RECORD_BYTES(bank_product(bank, method), bank->group);
}

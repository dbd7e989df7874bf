// A bank is the rows of neighbouring parts of a projection that one launch can multiply.
#pragma once

#include "kernels/gpu/method.h"
#include "kernels/op.h"

struct bank {
    const struct projection_part *parts;
    uint32_t part_count;
    enum topic topic; // ternary, blocks or dense
    uint32_t inputs, outputs;
    uint32_t first_row;             // among the parts' rows, where they are too many for one bank
    uint32_t first_output;          // among the projection's
    uint32_t first_expert, experts; // 0 experts unless it is routed; `outputs` are those of one
    uint32_t scales;                // for each 128 ternary weights
    uint32_t hadamard;              // the block of the rotation that its input needs, or 0
    uint32_t group;                 // activations that share a scale, for ternary weights
    bool biased;
    bool paired; // each gate row is followed by its up row, and the product applies the activation

    // On the device.
    uint64_t weights, biases, codebook, signs;
    uint32_t feed;   // its number
    bool norms;      // it reads the residual stream, and needs no feed
    bool makes_feed; // else an earlier bank has the same one made, or a paired one writes it
};

enum { BANKS_MAX = 8 };

struct banks {
    uint32_t count;
    struct bank all[BANKS_MAX];
};

// An op's projections, in the order of their banks' feeds.
enum side { SIDE_IN, SIDE_GATE_UP, SIDE_OUT, SIDE_DOWN, SIDE_COUNT };

// NOLINTBEGIN(bugprone-macro-parentheses): `bank` is declared
#define FOR_EACH_BANK(bank, banks)                                                                 \
    for (__typeof__(&(banks)->all[0]) bank = (banks)->all; (bank) < (banks)->all + (banks)->count; \
         (bank)++)
// NOLINTEND(bugprone-macro-parentheses)

void banks_of(struct banks sides[SIDE_COUNT], const struct op *op, const struct method *method);

// Whether the logits must be the same bytes at every width: so for dense ternary models.
bool ops_are_exact(const struct op_list *ops);

// The PRODUCT_* that its feed is made for.
uint32_t bank_product(const struct bank *bank, const struct method *method);

// The weights that a lane takes at once, and for block formats their bytes.
uint32_t bank_block_inputs(const struct bank *bank);
uint32_t bank_unit_bytes(const struct bank *bank);

// How many of those a row has.
static inline uint32_t bank_blocks(const struct bank *bank)
{
    return DIVIDE_UP(bank->inputs, bank_block_inputs(bank));
}

// Rows are stored in strips: a row of tiles, or one row of a dense bank. An expert has whole
// strips.
uint32_t bank_strip_rows(const struct bank *bank);
uint64_t bank_strip_bytes(const struct bank *bank, uint32_t packing);
uint64_t bank_bytes(const struct bank *bank, uint32_t packing);

// The bytes of one column of its input.
uint64_t bank_feed_bytes(const struct bank *bank, const struct method *method);

static inline const struct format *bank_format(const struct bank *bank)
{
    return bank->parts->matrix.format;
}

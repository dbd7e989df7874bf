#include "runtime/watch/ladder.h"

enum {
    REBOOT = 1 << RUNG_REBOOT,
    STOCK = 1 << RUNG_STOCK,
    CPU = 1 << RUNG_CPU,
    FAILED = 1 << RUNG_FAILED,
};

// After so many of a trouble in a row, take the first of these rungs that the means allow.
//
// Losses lead no further than stock clocks: a request can cause them, and no client may be able to
// reboot the machine or drive it off its GPU. Five are what it takes to find such a request.
// clang-format off
static const struct move {
    uint32_t after;
    unsigned rungs;
} moves[][TROUBLE_COUNT] = {
    //               LOSS        START                               OTHER        STUCK
    [RUNG_ENGINE] = {{6, STOCK}, {3, REBOOT | STOCK | CPU | FAILED}, {3, FAILED}, {1, REBOOT | FAILED}},
    [RUNG_STOCK]  = {{0, 0},     {3, REBOOT | CPU | FAILED},         {3, FAILED}, {1, REBOOT | FAILED}},
    [RUNG_CPU]    = {{0, 0},     {1, FAILED},                        {3, FAILED}, {1, REBOOT | FAILED}},
};
// clang-format on

struct ladder ladder_after_boots(uint32_t failed_boots, struct means means)
{
    if (failed_boots >= BOOTS_BEFORE_CPU && means.cpu)
        return (struct ladder){.rung = RUNG_CPU};
    bool stock = failed_boots >= BOOTS_BEFORE_STOCK && means.stock;
    return (struct ladder){.rung = stock ? RUNG_STOCK : RUNG_ENGINE};
}

enum rung ladder_climb(struct ladder *ladder, enum trouble trouble, struct means means)
{
    const struct move *move = &moves[ladder->rung][trouble];
    unsigned open = move->rungs & ((means.reboot ? REBOOT : 0) | (means.stock ? STOCK : 0) |
                                   (means.cpu ? CPU : 0) | FAILED);
    bool hopeless = means.reset_hangs && (open & REBOOT);
    if (!open || (++ladder->counts[trouble] < move->after && !hopeless))
        return ladder->rung;

    enum rung rung = (enum rung)__builtin_ctz(open);
    if (rung == RUNG_STOCK || rung == RUNG_CPU)
        *ladder = (struct ladder){.rung = rung, .failed = ladder->failed};
    else if (rung == RUNG_FAILED && ladder->rung == RUNG_CPU && trouble == TROUBLE_START)
        *ladder = (struct ladder){.rung = means.stock ? RUNG_STOCK : RUNG_ENGINE}; // round again
    ladder->failed |= rung == RUNG_FAILED;
    return rung;
}

void ladder_succeed(struct ladder *ladder, bool steady)
{
    uint32_t losses = steady ? 0 : ladder->counts[TROUBLE_LOSS];
    *ladder = (struct ladder){.rung = ladder->rung, .counts[TROUBLE_LOSS] = losses};
}

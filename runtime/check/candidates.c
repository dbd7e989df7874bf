#include "runtime/check/candidates.h"

enum { UNROLLED_MAX = 64 }; // rows x columns x depth of a lane; more only compiles slowly

static bool is_sensible(const struct candidates *candidates, const struct candidate *candidate)
{
    enum topic topic = candidates->subject.topic;
    if (!profile_can_hold(topic, &candidate->choice) ||
        !profile_can_hold(TOPIC_SLICES, &(union choice){.slices = candidate->slices}))
        return false;
    const struct tiling *tiling = &candidate->choice.tiling;
    if (is_tiled(topic)) {
        uint32_t narrowest = tiling->cores ? candidates->method->features.core_side : 1;
        if (tiling->columns >= 2 * GREATER(candidates->width, narrowest) &&
            tiling->columns != tiling->own_columns)
            return false;
        if (!tiling->cores && tiling->own_rows * tiling->own_columns * tiling->depth >
                                  UNROLLED_MAX / (topic == TOPIC_BLOCKS ? 2 : 1))
            return false;
        if (tiling->splits > candidate->slices || (tiling->cores && tiling->depth > 1))
            return false;
    }
    return method_allows(candidates->method, topic, &candidate->choice);
}

void candidates_add(struct candidates *candidates, struct candidate candidate)
{
    if (!candidates->method->exact)
        candidate.slices = SLICES_FREE;
    if (is_tiled(candidates->subject.topic) && candidate.choice.tiling.columns)
        candidate.choice.tiling = tiling_narrowed(candidate.choice.tiling, candidates->width);
    if (candidates->count == CANDIDATES_MAX || !is_sensible(candidates, &candidate))
        return;
    for (uint32_t i = 0; i < candidates->count; i++)
        if (candidates->all[i].slices == candidate.slices &&
            choices_equal(&candidates->all[i].choice, &candidate.choice))
            return;
    candidates->all[candidates->count++] = candidate;
}

static void add_tiling(struct candidates *candidates, struct tiling tiling, uint32_t slices)
{
    candidates_add(candidates, (struct candidate){{.tiling = tiling}, slices});
}

// Slices that divide the blocks evenly, a thread for each, with all its blocks loaded at once.
static void add_even_slices(struct candidates *candidates)
{
    uint32_t blocks = DIVIDE_UP(candidates->subject.inputs,
                                candidates->subject.topic == TOPIC_BLOCKS ? 64 : TILE_INPUTS);
    for (uint32_t slices = 4; slices <= 34; slices++) {
        if (blocks % slices)
            continue;
        uint32_t depth = DIVIDE_UP(blocks / slices, DIVIDE_UP(blocks / slices, 5));
        add_tiling(candidates, (struct tiling){32, 1, 1, 1, slices, depth}, slices);
        add_tiling(candidates, (struct tiling){32, 1, 2, 1, slices, 1}, slices);
    }
}

void candidates_add_starts(struct candidates *candidates, struct candidate from)
{
    if (!is_tiled(candidates->subject.topic))
        return;
    uint32_t columns = LESSER(candidates->width, 8), side = candidates->method->features.core_side;
    // Published as best for llama.cpp on the BC-250: four rows a workgroup, in one subgroup of 32.
    add_tiling(candidates, (struct tiling){4, columns, 1, columns, 8, 1},
               candidates->width == 1 ? 8 : from.slices);
    add_tiling(candidates, (struct tiling){64, columns, 2, columns, LESSER(from.slices, 8), 1},
               from.slices);
    if (candidates->width == 1)
        add_even_slices(candidates);
    if (side && candidates->width >= side / 4) {
        add_tiling(candidates, (struct tiling){2 * side, side, 2 * side, side, 4, 1, true},
                   from.slices);
        add_tiling(candidates,
                   (struct tiling){side, side, side, side, LESSER(from.slices, 8), 1, true},
                   from.slices);
        add_tiling(candidates, (struct tiling){4 * side, 2 * side, 2 * side, 2 * side, 2, 1, true},
                   from.slices);
        add_tiling(candidates, (struct tiling){8 * side, 4 * side, 2 * side, 2 * side, 1, 1, true},
                   from.slices);
    }
}

// Each letter doubles (+) or halves (-) the choice's value at its place; the last is the slices.
static const char *const TILING_MOVES[] = {
    "+.......", "+.+.....", "..+.....", ".+.+....", ".+......", "...+....", "....+...",
    "-...+...", ".....+..", "+-+-....", "....+..+", "-...+..+", NULL};
static const char *const OTHER_MOVES[] = {"+.......", ".+......", "..+.....",
                                          "++......", ".-+.....", NULL};

static uint32_t moved(uint32_t value, char move, bool reversed)
{
    return move == '.' ? value : (move == '+') != reversed ? value * 2 : value / 2;
}

void candidates_add_neighbours(struct candidates *candidates, struct candidate from)
{
    const char *const *moves = is_tiled(candidates->subject.topic) ? TILING_MOVES : OTHER_MOVES;
    const size_t last = COUNT_OF(from.choice.values);
    for (size_t i = 0; moves[i / 2]; i++) {
        struct candidate next = {.slices = moved(from.slices, moves[i / 2][last], i % 2)};
        for (size_t n = 0; n < last; n++)
            next.choice.values[n] = moved(from.choice.values[n], moves[i / 2][n], i % 2);
        if (next.slices == from.slices || candidates->width == 1)
            candidates_add(candidates, next);
    }
}

#version 460
// Chooses each row's experts and schedules their work, in one workgroup. A subgroup takes a row at
// a time. Then the rows of each expert get neighbouring columns, and are cut into items that go to
// the list for their count. Atomics decide only where things lie, never a result.
#include "shaders/common.glsl"
ROUTE_CONSTANTS(CONSTANT)
ARGUMENTS(route_arguments)

const uint OWN = DIVIDE_UP(EXPERTS, SUBGROUP), SUBGROUPS = GREATER(THREADS / SUBGROUP, 1);
const uint CHOICES = USED + SHARED, TURNS = DIVIDE_UP(USED, SUBGROUP);

shared uint row_counts[EXPERTS], first_columns[EXPERTS], item_counts[EXPERT_LISTS], column_count;

// Leaves, for each choice, its weight and (expert, place among the expert's rows).
void choose_experts(uint row)
{
    uint64_t logits = row_address(args.logits, row, args.stride);
    uint lane = gl_SubgroupInvocationID, ranks[OWN], chosen[TURNS];
    float own_logits[OWN], chosen_logits[TURNS];
    UNROLLED(i, OWN) {
        bool real = i * SUBGROUP + lane < EXPERTS;
        own_logits[i] = real ? load_float(logits, min(i * SUBGROUP + lane, EXPERTS - 1)) : -3e38;
        ranks[i] = real ? max(rank_of(own_logits[i]), 1) : 0;
    }
    float largest;
    precise float sum = 0;
    [[dont_unroll]] for (uint k = 0; k < USED; k++) {
        uint best = 0, expert = EXPERTS;
        UNROLLED(i, OWN) best = max(best, ranks[i]);
        best = subgroupMax(best);
        UNROLLED(i, OWN) expert = min(expert, ranks[i] == best ? i * SUBGROUP + lane : EXPERTS);
        expert = subgroupMin(expert);
        UNROLLED(i, OWN) ranks[i] = expert == i * SUBGROUP + lane ? 0 : ranks[i];
        largest = k == 0 ? value_of(best) : largest;
        sum += exp(value_of(best) - largest);
        UNROLLED(turn, TURNS)
            if (k == turn * SUBGROUP + lane) {
                chosen[turn] = expert;
                chosen_logits[turn] = value_of(best);
            }
    }
    if (NORMALISED == 0) {
        sum = 0;
        UNROLLED(i, OWN) sum += exp(own_logits[i] - largest);
        sum = lanes_sum(sum, SUBGROUP);
    }
    UNROLLED(turn, TURNS)
        if (turn * SUBGROUP + lane < USED)
            ITEM(uvec2, args.choices, row * CHOICES + turn * SUBGROUP + lane) =
                uvec2(chosen[turn] | atomicAdd(row_counts[chosen[turn]], 1) << 16,
                      floatBitsToUint(exp(chosen_logits[turn] - largest) / sum));
    if (SHARED != 0 && lane == 0)
        ITEM(uvec2, args.choices, row * CHOICES + USED) =
            uvec2(args.shared_column + row, floatBitsToUint(logistic(load_float(logits, EXPERTS))));
}

void schedule(uint expert)
{
    uint rows = row_counts[expert], first = atomicAdd(column_count, rows);
    first_columns[expert] = first;
    for (uint done = 0; done < rows; done += EXPERT_ITEM_ROWS) {
        uint count = min(rows - done, EXPERT_ITEM_ROWS), list = 0;
        UNROLLED(i, EXPERT_LISTS - 1) list += uint(count > args.limits[i]);
        uint at = 2 * (list * args.item_room + atomicAdd(item_counts[list], 1));
        ITEM(uvec2, args.items, at) = uvec2(expert, first + done);
        ITEM(uvec2, args.items, at + 1) = uvec2(count, 0);
    }
}

void main()
{
    uint thread = thread_index(), rows = ONE_ROW != 0 ? 1 : load_uint(args.counts, 0);
    for (uint expert = thread; expert < EXPERTS; expert += THREADS) row_counts[expert] = 0;
    if (thread < EXPERT_LISTS)
        item_counts[thread] = 0;
    if (thread == 0)
        column_count = 0;
    barrier();
    for (uint row = gl_SubgroupID; row < rows; row += SUBGROUPS) choose_experts(row);
    barrier();
    for (uint expert = thread; expert < EXPERTS; expert += THREADS)
        if (row_counts[expert] != 0)
            schedule(expert);
    barrier();
    if (thread <= EXPERT_LISTS)
        ITEM(uint, args.tallies, thread) =
            thread < EXPERT_LISTS ? item_counts[thread] : column_count;

    // Each thread goes back to the choices that it wrote.
    for (uint row = gl_SubgroupID; row < rows; row += SUBGROUPS)
        UNROLLED(turn, TURNS) {
            uint k = turn * SUBGROUP + gl_SubgroupInvocationID;
            if (k >= USED)
                break;
            uint choice = ITEM(uint, args.choices, 2 * (row * CHOICES + k));
            uint column = first_columns[choice & 0xffff] + (choice >> 16);
            ITEM(uint, args.choices, 2 * (row * CHOICES + k)) = column;
            ITEM(uint, args.sources, column) = row;
        }
}

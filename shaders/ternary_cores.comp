#version 460
// Ternary products on matrix cores, SIDE x SIDE x CORE_DEPTH in signed bytes. For each block of 128
// inputs a workgroup unpacks its weights and copies its activations to shared memory, while the
// next block is on its way to registers. The integer sums are exact and the floats are added in
// ternary.comp's order, so the two shaders give the same bytes. Narrow products have too few tiles
// to fill a GPU, so SPLITS teams of subgroups work on different slices at once.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "shaders/common.glsl"
TERNARY_CORES_CONSTANTS(CONSTANT)
#include "shaders/product.glsl"
#include "shaders/trits.glsl"

#define Weights coopmat<int8_t, gl_ScopeSubgroup, SIDE, CORE_DEPTH, gl_MatrixUseA>
#define Activations coopmat<int8_t, gl_ScopeSubgroup, CORE_DEPTH, SIDE, gl_MatrixUseB>
#define Integers coopmat<int, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define Floats coopmat<float, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

const uint DOWN = OWN_ROWS / SIDE, ACROSS = OWN_COLUMNS / SIDE;
const uint GROUPS = TILE_INPUTS / GROUP, STEPS = GROUP / CORE_DEPTH;
const uint RECORD = RECORD_BYTES(PRODUCT_DOT, GROUP) / 16;
const uint PITCH = 36; // words in a row: four spare, against bank conflicts
const uint TEAM = GREATER(THREADS / SPLITS, 1), TEAM_SUBGROUPS = GREATER(TEAM / SUBGROUP, 1);
const uint ROW_TURNS = DIVIDE_UP(ROWS, TEAM), RECORD_TURNS = DIVIDE_UP(COLUMNS * RECORD, TEAM);

shared uint weights[SPLITS * ROWS * PITCH], activations[SPLITS * COLUMNS * PITCH];
shared float row_scales[SCALES * SPLITS * ROWS], column_scales[GROUPS * SPLITS * COLUMNS];
shared float finished[SPLITS * TEAM_SUBGROUPS * SIDE * SIDE];

uint split, member;
bool next_is_past;
Trits next_trits[ROW_TURNS];
uvec4 next_records[RECORD_TURNS];
Floats slice_sums[DOWN][ACROSS], totals[DOWN][ACROSS];

// Where a slice has no such block, the last one is read and scaled by zero.
void fetch(uint slice, uint turn_of_slice, uint blocks)
{
    uint block = slice + turn_of_slice * SLICES, first_row = group_first_row();
    bool past = slice >= SLICES || block >= blocks;
    block = min(block, blocks - 1);
    uint64_t tiles = tile_row_address(args.weights, first_row, blocks);
    UNROLLED(turn, ROW_TURNS) if (turn * TEAM + member < ROWS) {
        uint row = min(first_row + turn * TEAM + member, args.outputs - 1);
        next_trits[turn] = load_trits(tiles, row - first_row / TILE_ROWS * TILE_ROWS, block, blocks);
    }
    uint first = (block * args.columns + group_first_column()) * RECORD;
    UNROLLED(turn, RECORD_TURNS)
        next_records[turn] = load_uvec4(args.feed, first + min(turn * TEAM + member, COLUMNS * RECORD - 1));
    next_is_past = past;
}

void stage()
{
    UNROLLED(turn, ROW_TURNS) if (turn * TEAM + member < ROWS) {
        uint row = split * ROWS + turn * TEAM + member;
        UNROLLED(quad, 32) // each byte less one
            weights[row * PITCH + quad] = (quad_codes(next_trits[turn], quad) + 0x7f7f7f7fu) ^ 0x80808080u;
        UNROLLED(i, SCALES)
            row_scales[i * SPLITS * ROWS + row] = next_is_past ? 0 : quad_scale(next_trits[turn], 16 * i);
    }
    UNROLLED(turn, RECORD_TURNS) if (turn * TEAM + member < COLUMNS * RECORD) {
        uint item = turn * TEAM + member, column = split * COLUMNS + item / RECORD, part = item % RECORD;
        if (part < 8) UNROLLED(i, 4)
            activations[column * PITCH + 4 * part + i] = next_records[turn][i];
        else UNROLLED(i, min(GROUPS, 2))
            column_scales[((part - 8) * 2 + i) * SPLITS * COLUMNS + column] =
                uintBitsToFloat(next_records[turn][2 * i]);
    }
}

void add_group(uint group, uint first_row, uint first_column)
{
    Integers sums[DOWN][ACROSS];
    UNROLLED(i, DOWN) UNROLLED(j, ACROSS) sums[i][j] = Integers(0);
    UNROLLED(step, STEPS) {
        uint at = (group * GROUP + step * CORE_DEPTH) / 4;
        Activations b[ACROSS];
        UNROLLED(j, ACROSS)
            coopMatLoad(b[j], activations, (first_column + j * SIDE) * PITCH + at, PITCH, BY_COLUMN);
        UNROLLED(i, DOWN) {
            Weights a;
            coopMatLoad(a, weights, (first_row + i * SIDE) * PITCH + at, PITCH, BY_ROW);
            UNROLLED(j, ACROSS) sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
        }
    }
    // A stride of zero repeats a vector of scales across a matrix, whatever its layout in registers.
    Floats across[ACROSS], down;
    UNROLLED(j, ACROSS)
        coopMatLoad(across[j], column_scales, group * SPLITS * COLUMNS + first_column + j * SIDE, 0, BY_ROW);
    UNROLLED(i, DOWN) {
        coopMatLoad(down, row_scales, group * SCALES / GROUPS * SPLITS * ROWS + first_row + i * SIDE, 0, BY_COLUMN);
        UNROLLED(j, ACROSS) {
            Floats exact = Floats(sums[i][j]);
            UNROLLED(e, exact.length()) {
                precise float sum = fma(exact[e] * down[e], across[j][e], slice_sums[i][j][e]);
                slice_sums[i][j][e] = sum;
            }
        }
    }
}

// All teams pass the barriers, since lavapipe takes a subgroup's for the whole workgroup's.
void store_matrix(Floats matrix, uint first_row, uint first_column)
{
    uint own = gl_SubgroupID * SIDE * SIDE;
    subgroupBarrier();
    if (split == 0)
        coopMatStore(matrix, finished, own, SIDE, BY_COLUMN);
    subgroupBarrier();
    [[dont_unroll]] for (uint e = gl_SubgroupInvocationID; split == 0 && e < SIDE * SIDE; e += SUBGROUP)
        store_result(first_row + e % SIDE, first_column + e / SIDE, finished[own + e]);
}

// The first team keeps the totals.
void gather_slices()
{
    UNROLLED(i, DOWN) UNROLLED(j, ACROSS) {
        totals[i][j] += slice_sums[i][j];
        if (SPLITS == 1)
            continue;
        barrier();
        coopMatStore(slice_sums[i][j], finished, gl_SubgroupID * SIDE * SIDE, SIDE, BY_COLUMN);
        barrier();
        if (split == 0) UNROLLED(other, SPLITS - 1) {
            Floats slice;
            coopMatLoad(slice, finished, ((other + 1) * TEAM_SUBGROUPS + gl_SubgroupID) * SIDE * SIDE, SIDE, BY_COLUMN);
            totals[i][j] += slice;
        }
    }
}

void main()
{
    if (group_is_idle())
        return;
    split = SPLITS == 1 ? 0 : gl_SubgroupID / TEAM_SUBGROUPS;
    member = thread_index() % TEAM;
    uint first_row = gl_SubgroupID % (ROWS / OWN_ROWS) * OWN_ROWS;
    uint first_column = gl_SubgroupID % TEAM_SUBGROUPS / (ROWS / OWN_ROWS) * OWN_COLUMNS;
    uint blocks = DIVIDE_UP(args.inputs, TILE_INPUTS);

    UNROLLED(i, DOWN) UNROLLED(j, ACROSS) totals[i][j] = Floats(0);
    fetch(split, 0, blocks);
    [[dont_unroll]] for (uint first = 0; first < min(SLICES, blocks); first += SPLITS) {
        uint turns = DIVIDE_UP(blocks - first, SLICES);
        UNROLLED(i, DOWN) UNROLLED(j, ACROSS) slice_sums[i][j] = Floats(0);
        [[dont_unroll]] for (uint turn = 1; turn <= turns; turn++) {
            barrier();
            stage();
            barrier();
            fetch(first + split + (turn < turns ? 0 : SPLITS), turn < turns ? turn : 0, blocks);
            UNROLLED(group, GROUPS) add_group(group, split * ROWS + first_row, split * COLUMNS + first_column);
        }
        gather_slices();
    }
    UNROLLED(i, DOWN) UNROLLED(j, ACROSS)
        store_matrix(totals[i][j], group_first_row() + first_row + i * SIDE,
                     group_first_column() + first_column + j * SIDE);
}

#version 460
// Ternary products on matrix cores, SIDE x SIDE x CORE_DEPTH in signed bytes. For each block of 128
// inputs a workgroup unpacks its weights and copies its activations to shared memory, while the
// next block is on its way to registers. The integer sums are exact and the floats are added in
// ternary.comp's order, so the two shaders give the same bytes.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "shaders/common.glsl"
TERNARY_CORES_CONSTANTS(CONSTANT)
#include "shaders/product.glsl"
#include "shaders/trits.glsl"
const uint STEP_BYTES = CORE_DEPTH;
#include "shaders/cores.glsl"

#define Weights coopmat<int8_t, gl_ScopeSubgroup, SIDE, CORE_DEPTH, gl_MatrixUseA>
#define Activations coopmat<int8_t, gl_ScopeSubgroup, CORE_DEPTH, SIDE, gl_MatrixUseB>
#define Integers coopmat<int, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>

const uint GROUPS = TILE_INPUTS / GROUP, STEPS = GROUP / CORE_DEPTH;
const uint RECORD = RECORD_BYTES(PRODUCT_DOT, GROUP) / 16;
const uint RECORD_TURNS = DIVIDE_UP(COLUMNS * RECORD, TEAM);

shared float row_scales[SCALES * SPLITS * ROWS], column_scales[GROUPS * SPLITS * COLUMNS];

uint blocks, record_parts[RECORD_TURNS];
bool next_is_past;
Trits next_trits[ROW_TURNS];
uvec4 next_records[RECORD_TURNS];

// Where a slice has no such block, the last one is read and scaled by zero.
void fetch(uint slice, uint turn_of_slice)
{
    uint block = slice + turn_of_slice * SLICES;
    next_is_past = slice >= SLICES || block >= blocks;
    block = min(block, blocks - 1);
    UNROLLED(turn, ROW_TURNS)
        if (turn * TEAM + member < ROWS)
            next_trits[turn] = load_trits(job_tiles(blocks * TILE_BYTES(PACKING, SCALES)),
                                          tile_row(turn * TEAM + member), block, blocks);
    UNROLLED(turn, RECORD_TURNS)
        next_records[turn] =
            load_uvec4(args.feed, block * args.feed_columns * RECORD + record_parts[turn]);
}

void stage()
{
    UNROLLED(turn, ROW_TURNS)
        if (turn * TEAM + member < ROWS) {
            uint row = split * ROWS + turn * TEAM + member;
            UNROLLED(word, 8) {
                uvec4 codes;
                UNROLLED(k, 4) codes[k] = quad_codes(next_trits[turn], 4 * word + k);
                STAGE(weights, row, word,
                      (codes + 0x7f7f7f7fu) ^ 0x80808080u); // each byte less one
            }
            UNROLLED(i, SCALES)
                row_scales[i * SPLITS * ROWS + row] =
                    next_is_past ? 0 : quad_scale(next_trits[turn], 16 * i);
        }
    UNROLLED(turn, RECORD_TURNS)
        if (turn * TEAM + member < COLUMNS * RECORD) {
            uint item = turn * TEAM + member, column = split * COLUMNS + item / RECORD,
                 part = item % RECORD;
            if (part < 8)
                STAGE(activations, column, part, next_records[turn]);
            else
                UNROLLED(i, min(GROUPS, 2))
                    column_scales[((part - 8) * 2 + i) * SPLITS * COLUMNS + column] =
                        uintBitsToFloat(next_records[turn][2 * i]);
        }
}

void add_group(uint group)
{
    Integers sums[DOWN][ACROSS];
    UNROLLED(i, DOWN)
        UNROLLED(j, ACROSS) sums[i][j] = Integers(0);
    UNROLLED(step, STEPS) {
        uint at = (group * STEPS + step) * STEP_ITEMS;
        Activations b[ACROSS];
        UNROLLED(j, ACROSS)
            coopMatLoad(b[j], activations, staged_column(j) * PITCH + at, PITCH, BY_COLUMN);
        UNROLLED(i, DOWN) {
            Weights a;
            coopMatLoad(a, weights, staged_row(i) * PITCH + at, PITCH, BY_ROW);
            UNROLLED(j, ACROSS) sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
        }
    }
    // A stride of zero repeats a vector of scales across a matrix, whatever its layout in
    // registers.
    Floats across[ACROSS], down;
    UNROLLED(j, ACROSS)
        coopMatLoad(across[j], column_scales, group * SPLITS * COLUMNS + staged_column(j), 0,
                    BY_ROW);
    UNROLLED(i, DOWN) {
        coopMatLoad(down, row_scales, group * SCALES / GROUPS * SPLITS * ROWS + staged_row(i), 0,
                    BY_COLUMN);
        UNROLLED(j, ACROSS) {
            Floats exact = Floats(sums[i][j]);
            UNROLLED(e, exact.length()) {
                precise float sum = fma(exact[e] * down[e], across[j][e], slice_sums[i][j][e]);
                slice_sums[i][j][e] = sum;
            }
        }
    }
}

void run_job()
{
    UNROLLED(turn, RECORD_TURNS) {
        uint item = min(turn * TEAM + member, COLUMNS * RECORD - 1);
        record_parts[turn] = feed_column(item / RECORD) * RECORD + item % RECORD;
    }
    CLEAR(totals);
    fetch(split, 0);
    [[dont_unroll]] for (uint first = 0; first < min(SLICES, blocks); first += SPLITS) {
        uint turns = DIVIDE_UP(blocks - first, SLICES);
        CLEAR(slice_sums);
        [[dont_unroll]] for (uint turn = 1; turn <= turns; turn++) {
            barrier();
            stage();
            barrier();
            fetch(first + split + (turn < turns ? 0 : SPLITS), turn < turns ? turn : 0);
            UNROLLED(group, GROUPS) add_group(group);
        }
        gather_slices();
        if (SPLITS >= SLICES)
            break;
    }
    store_totals();
}

void main()
{
    if (!first_job())
        return;
    take_places();
    blocks = DIVIDE_UP(args.inputs, TILE_INPUTS);
    do {
        if (job_has_columns())
            run_job();
    } while (next_job());
}

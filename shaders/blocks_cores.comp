#version 460
// Products of every block format on matrix cores, in f16 with f32 sums. A thread holds a unit of
// one row, and decodes 64 weights of it at a time into shared memory.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "shaders/common.glsl"
BLOCKS_CORES_CONSTANTS(CONSTANT)
#include "shaders/product.glsl"
const uint STEP_BYTES = 2 * SIDE;
#include "shaders/cores.glsl"
const uint UNITS_HELD = ROW_TURNS;
#include "shaders/formats.glsl"

#define Weights coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseA>
#define Activations coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB>

const uint CHUNKS = UNIT_INPUTS / 64, FEED_TURNS = DIVIDE_UP(COLUMNS * 8, TEAM);

uint blocks, feed_columns[FEED_TURNS];
uvec4 next_activations[FEED_TURNS];

void fetch_weights(uint block)
{
    UNROLLED(turn, ROW_TURNS)
        if (turn * TEAM + member < ROWS)
            load_unit(turn, job_tiles(blocks * TILE_ROWS * UNIT_BYTES),
                      tile_row(turn * TEAM + member), min(block, blocks - 1), blocks);
}

void fetch_activations(uint block, uint chunk)
{
    uint index = min(block, blocks - 1) * CHUNKS + chunk;
    UNROLLED(turn, FEED_TURNS)
        next_activations[turn] =
            load_uvec4(args.feed, (index / 2 * args.feed_columns + feed_columns[turn]) * 16 +
                                      index % 2 * 8 + member % 8);
}

// A team that has run out of blocks multiplies by zero.
void stage(uint chunk, bool past)
{
    UNROLLED(turn, ROW_TURNS)
        if (turn * TEAM + member < ROWS)
            UNROLLED(n, 8) {
                uvec4 pairs = decode_eight(turn, 8 * chunk + n);
                STAGE(weights, split * ROWS + turn * TEAM + member, n, pairs);
            }
    UNROLLED(turn, FEED_TURNS)
        if (turn * TEAM + member < COLUMNS * 8)
            STAGE(activations, split * COLUMNS + (turn * TEAM + member) / 8, member % 8,
                  past ? uvec4(0) : next_activations[turn]);
}

void multiply()
{
    UNROLLED(step, 64 / SIDE) {
        Weights a[DOWN];
        UNROLLED(i, DOWN)
            coopMatLoad(a[i], weights, staged_row(i) * PITCH + step * STEP_ITEMS, PITCH, BY_ROW);
        UNROLLED(j, ACROSS) {
            Activations b;
            coopMatLoad(b, activations, staged_column(j) * PITCH + step * STEP_ITEMS, PITCH,
                        BY_COLUMN);
            UNROLLED(i, DOWN) slice_sums[i][j] = coopMatMulAdd(a[i], b, slice_sums[i][j]);
        }
    }
}

void add_chunk(uint block, uint chunk)
{
    barrier();
    stage(chunk, SPLITS > 1 && block >= blocks);
    barrier();
    if (chunk + 1 == CHUNKS)
        fetch_weights(block + SPLITS);
    fetch_activations(chunk + 1 < CHUNKS ? block : block + SPLITS, (chunk + 1) % CHUNKS);
    multiply();
}

void run_job()
{
    UNROLLED(turn, FEED_TURNS)
        feed_columns[turn] = feed_column(min((turn * TEAM + member) / 8, COLUMNS - 1));
    CLEAR(slice_sums);
    fetch_weights(split);
    fetch_activations(split, 0);
    [[dont_unroll]] for (uint first = 0; first < blocks; first += SPLITS) {
#define ADD_CHUNK(i)                                                                               \
    if (i < CHUNKS)                                                                                \
    add_chunk(first + split, i)
        EACH_OF_FOUR(ADD_CHUNK);
    }
    CLEAR(totals);
    gather_slices();
    store_totals();
}

void main()
{
    if (!first_job())
        return;
    take_places();
    load_codebook(args.codebook);
    blocks = DIVIDE_UP(args.inputs, UNIT_INPUTS);
    do {
        if (job_has_columns())
            run_job();
    } while (next_job());
}

// What the products on matrix cores share. A team of subgroups computes the workgroup's results
// over some of the inputs. Narrow products have too few tiles to fill a GPU, so there may be SPLITS
// teams. The shader defines STEP_BYTES, the length of a row of one matrix.
#define Floats coopmat<float, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

const uint DOWN = OWN_ROWS / SIDE, ACROSS = OWN_COLUMNS / SIDE;
const uint TEAM = GREATER(THREADS / SPLITS, 1), TEAM_SUBGROUPS = GREATER(TEAM / SUBGROUP, 1);
const uint ROW_TURNS = DIVIDE_UP(ROWS, TEAM);
// A staged row has 128 bytes in items of 16, and a spare item against bank conflicts. A matrix must
// start at an item, so where its rows are only 8 bytes long each item is half used.
const uint SPACING = STEP_BYTES < 16 ? 2 : 1, PITCH = 8 * SPACING + 1;
const uint STEP_ITEMS = STEP_BYTES * SPACING / 16;
#define STAGE(array, row, item, words)                                                             \
    UNROLLED(part_, SPACING)                                                                       \
    array[(row) * PITCH + (item) * SPACING + part_] = part_ == 0 ? (words) : (words).zwxy

shared uvec4 weights[SPLITS * ROWS * PITCH], activations[SPLITS * COLUMNS * PITCH];
const uint MATRIX_QUADS = SIDE * SIDE / 4;
shared vec4 finished[SPLITS * TEAM_SUBGROUPS * MATRIX_QUADS];

uint split, member;       // this thread's team, and its place there
uint own_row, own_column; // of this subgroup's first result
Floats slice_sums[DOWN][ACROSS], totals[DOWN][ACROSS];

#define CLEAR(matrices)                                                                            \
    UNROLLED(i, DOWN)                                                                              \
        UNROLLED(j, ACROSS) matrices[i][j] = Floats(0)

// Long loops over the matrices are real loops, with a branch like this for each: NVIDIA's compiler
// would not unroll them, and a variable index would put the matrices in memory.
#define FOR_MATRIX(n)                                                                              \
    UNROLLED(i, DOWN)                                                                              \
        UNROLLED(j, ACROSS)                                                                        \
            if (n == j * DOWN + i)

void take_places()
{
    split = SPLITS == 1 ? 0 : gl_SubgroupID / TEAM_SUBGROUPS;
    member = thread_index() % TEAM;
    own_row = gl_SubgroupID % (ROWS / OWN_ROWS) * OWN_ROWS;
    own_column = gl_SubgroupID % TEAM_SUBGROUPS / (ROWS / OWN_ROWS) * OWN_COLUMNS;
}

// Where matrix i of this subgroup's rows, or j of its columns, is staged.
uint staged_row(uint i)
{
    return split * ROWS + own_row + i * SIDE;
}

uint staged_column(uint j)
{
    return split * COLUMNS + own_column + j * SIDE;
}

// The first team keeps the totals, and adds each team's slice in turn.
void gather_slices()
{
    UNROLLED(i, DOWN)
        UNROLLED(j, ACROSS) totals[i][j] += slice_sums[i][j];
    if (SPLITS == 1)
        return;
    [[dont_unroll]] for (uint n = 0; n < DOWN * ACROSS; n++) {
        barrier();
        FOR_MATRIX(n)
            coopMatStore(slice_sums[i][j], finished, gl_SubgroupID * MATRIX_QUADS, SIDE / 4,
                         BY_COLUMN);
        barrier();
        [[dont_unroll]] for (uint other = 1; split == 0 && other < SPLITS; other++) {
            Floats slice;
            coopMatLoad(slice, finished, (other * TEAM_SUBGROUPS + gl_SubgroupID) * MATRIX_QUADS,
                        SIDE / 4, BY_COLUMN);
            FOR_MATRIX(n) totals[i][j] += slice;
        }
    }
}

// All teams pass the barriers, since lavapipe takes a subgroup's for the whole workgroup's.
void store_totals()
{
    uint own = gl_SubgroupID * MATRIX_QUADS;
    [[dont_unroll]] for (uint n = 0; n < DOWN * ACROSS; n++) {
        subgroupBarrier();
        if (split == 0)
            FOR_MATRIX(n) coopMatStore(totals[i][j], finished, own, SIDE / 4, BY_COLUMN);
        subgroupBarrier();
        if (split == 0)
            UNROLLED(turn, DIVIDE_UP(MATRIX_QUADS, SUBGROUP)) {
                uint quad = turn * SUBGROUP + gl_SubgroupInvocationID;
                store_quad(own_row + n % DOWN * SIDE + quad % (SIDE / 4) * 4,
                           own_column + n / DOWN * SIDE + quad / (SIDE / 4), finished[own + quad]);
            }
    }
}

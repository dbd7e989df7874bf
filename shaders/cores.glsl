// What the products on matrix cores share. A team of subgroups computes the workgroup's results over
// some of the inputs. Narrow products have too few tiles to fill a GPU, so there may be SPLITS teams.
#define Floats coopmat<float, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

const uint DOWN = OWN_ROWS / SIDE, ACROSS = OWN_COLUMNS / SIDE;
const uint TEAM = GREATER(THREADS / SPLITS, 1), TEAM_SUBGROUPS = GREATER(TEAM / SUBGROUP, 1);
const uint ROW_TURNS = DIVIDE_UP(ROWS, TEAM);
const uint PITCH = 36; // words in a staged row: 128 bytes, and four spare against bank conflicts

shared uint weights[SPLITS * ROWS * PITCH], activations[SPLITS * COLUMNS * PITCH];
shared float finished[SPLITS * TEAM_SUBGROUPS * SIDE * SIDE];

uint split, member;       // this thread's team, and its place there
uint own_row, own_column; // of this subgroup's first result
Floats totals[DOWN][ACROSS];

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

// The first team adds the other teams' sums to its totals, in turn.
void gather_teams(uint i, uint j, Floats sums)
{
    if (SPLITS == 1)
        return;
    barrier();
    coopMatStore(sums, finished, gl_SubgroupID * SIDE * SIDE, SIDE, BY_COLUMN);
    barrier();
    if (split == 0) UNROLLED(other, SPLITS - 1) {
        coopMatLoad(sums, finished, ((other + 1) * TEAM_SUBGROUPS + gl_SubgroupID) * SIDE * SIDE, SIDE, BY_COLUMN);
        totals[i][j] += sums;
    }
}

// All teams pass the barriers, since lavapipe takes a subgroup's for the whole workgroup's.
void store_totals()
{
    uint own = gl_SubgroupID * SIDE * SIDE;
    UNROLLED(i, DOWN) UNROLLED(j, ACROSS) {
        subgroupBarrier();
        if (split == 0)
            coopMatStore(totals[i][j], finished, own, SIDE, BY_COLUMN);
        subgroupBarrier();
        // Unrolled a little, so that reads of the residual overlap.
        [[dont_unroll]] for (uint first = gl_SubgroupInvocationID; split == 0 && first < SIDE * SIDE; first += 2 * SUBGROUP)
            UNROLLED(turn, 2) {
                uint e = first + turn * SUBGROUP;
                store_result(own_row + i * SIDE + e % SIDE, own_column + j * SIDE + e / SIDE, finished[own + e]);
            }
    }
}

// The frame of a product on the vector units. A lane owns whole rows, so the activations are
// uniform (on AMD, in scalar registers), and it unpacks each weight once for all its columns.
//
// Order. Slice s is blocks s, s + SLICES, and so on. A slice adds up its blocks in turn, and then
// the slices are added in turn. SPLITS threads work on different slices at once, and DEPTH blocks
// are loaded ahead. Only SLICES affects the result.
//
// A block may be cut into PARTS, which then count as blocks: all first parts, then all second ones.
//
// The shader defines BLOCK_INPUTS, BLOCK_BYTES (of a tile), PARTS, RECORD and load_block before it
// includes this, and add_block after. Loaded blocks are held in DEPTH * OWN_ROWS numbered slots.
const uint LANES = ROWS / OWN_ROWS, TEAMS = COLUMNS / OWN_COLUMNS;
const uint KEPT = DIVIDE_UP(OWN_COLUMNS, SPLITS); // columns whose totals one thread keeps

shared float exchange[SPLITS > 1 ? EXCHANGED *OWN_ROWS *THREADS : 1];

float slice_sums[OWN_COLUMNS][OWN_ROWS], totals[KEPT][OWN_ROWS];
uint own_columns[OWN_COLUMNS];

// Adds to slice_sums. A block that is `past` the end must add zero.
void add_block(uint first_slot, uint block, bool past);

// The record of own column c that holds inputs 128 * index and up.
uint64_t record_of(uint index, uint c)
{
    bool scattered = ROUTED == ROUTED_FROM_ROWS;
    return args.feed + (index * args.feed_columns + own_columns[scattered ? c : 0]) * RECORD +
           (scattered ? 0 : c * RECORD);
}

void sum_slice(uint slice, uint lane)
{
    uint whole_blocks = DIVIDE_UP(args.inputs, BLOCK_INPUTS), blocks = whole_blocks * PARTS;
    uint64_t tiles = job_tiles(whole_blocks * BLOCK_BYTES);
    uint rows[OWN_ROWS]; // AMD's compiler moves nothing out of a loop
    UNROLLED(r, OWN_ROWS) rows[r] = tile_row(r * LANES + lane);
    UNROLLED(c, OWN_COLUMNS)
        UNROLLED(r, OWN_ROWS) slice_sums[c][r] = 0;
    [[dont_unroll]] for (uint first = slice < SLICES ? slice : blocks; first < blocks;
                         first += DEPTH * SLICES) {
        UNROLLED(d, DEPTH)
            UNROLLED(r, OWN_ROWS)
                load_block(d * OWN_ROWS + r, tiles, rows[r], min(first + d * SLICES, blocks - 1),
                           whole_blocks);
        UNROLLED(d, DEPTH)
            add_block(d * OWN_ROWS, min(first + d * SLICES, blocks - 1),
                      d > 0 && first + d * SLICES >= blocks);
    }
}

// Adds the SPLITS slices that were just summed to the totals. Thread c % SPLITS keeps column c.
void gather_slices(uint split, uint place)
{
    const uint PLACES = LANES * TEAMS;
    [[unroll]] for (uint first = 0; first < OWN_COLUMNS; first += EXCHANGED) {
        if (SPLITS > 1) {
            if (first > 0 || SPLITS < SLICES)
                barrier();
            UNROLLED(i, EXCHANGED)
                UNROLLED(r, OWN_ROWS)
                    if (first + i < OWN_COLUMNS)
                        exchange[(i * OWN_ROWS + r) * THREADS + thread_index()] =
                            slice_sums[first + i][r];
            barrier();
        }
        UNROLLED(i, EXCHANGED) {
            uint c = first + i;
            if (c < OWN_COLUMNS && c % SPLITS == split)
                UNROLLED(r, OWN_ROWS) {
                    precise float sum = totals[c / SPLITS][r];
                    UNROLLED(other, SPLITS)
                        sum +=
                            SPLITS == 1
                                ? slice_sums[c][r]
                                : exchange[(i * OWN_ROWS + r) * THREADS + other * PLACES + place];
                    totals[c / SPLITS][r] = sum;
                }
        }
    }
}

void run_jobs()
{
    uint lane = thread_index() % LANES, team = cluster_index(LANES) % TEAMS;
    uint split = SPLITS == 1 ? 0 : cluster_index(LANES) / TEAMS;
    do {
        if (!job_has_columns())
            continue;
        UNROLLED(c, OWN_COLUMNS) own_columns[c] = feed_column(team * OWN_COLUMNS + c);
        UNROLLED(k, KEPT)
            UNROLLED(r, OWN_ROWS) totals[k][r] = 0;
        [[dont_unroll]] for (uint first = 0; first < SLICES; first += SPLITS) {
            sum_slice(first + split, lane);
            gather_slices(split, team * LANES + lane);
            if (SPLITS >= SLICES)
                break;
        }
        UNROLLED(k, KEPT)
            UNROLLED(r, OWN_ROWS)
                if (k * SPLITS + split < OWN_COLUMNS)
                    store_result(r * LANES + lane, team * OWN_COLUMNS + k * SPLITS + split,
                                 totals[k][r]);
    } while (next_job());
}

// What the product shaders share: which rows and columns a workgroup takes, and where results go.
//
// In a plain product x counts passes of columns, so workgroups that read the same weights are
// neighbours. In a ROUTED one it strides over the passes of the items that route.comp listed.
ARGUMENTS(product_arguments)
#include "shaders/activation.glsl"

layout(buffer_reference, buffer_reference_align = 2) buffer Half
{
    float16_t value;
};

uint job_index, job_expert, job_first_column, job_end_column;

uint group_first_row()
{
    return (gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y) * ROWS;
}

// A pass that an item is too short for, or an expert of another bank, gives a job of no columns.
bool take_routed_job()
{
    expert_item item =
        load_expert_item(args.items, min(job_index / args.passes, args.item_room - 1));
    if (job_index / args.passes >= load_uint(args.live, 0))
        return false;
    bool own = item.expert - args.first_expert < args.experts;
    job_expert = own ? item.expert - args.first_expert : 0;
    job_first_column = item.first + job_index % args.passes * COLUMNS;
    job_end_column = own ? item.first + item.count : 0;
    return true;
}

bool first_job()
{
    job_index = gl_WorkGroupID.x;
    job_expert = 0;
    job_first_column = job_index * COLUMNS;
    job_end_column = args.columns;
    return group_first_row() < args.outputs &&
           (ROUTED != 0 ? take_routed_job() : !is_idle(args.live, job_first_column));
}

bool next_job()
{
    job_index += gl_NumWorkGroups.x;
    if (ROUTED == 0 || !take_routed_job())
        return false;
    barrier(); // the last job's shared memory is free
    return true;
}

bool job_has_columns()
{
    return ROUTED == 0 || job_first_column < job_end_column;
}

// The tiles from the workgroup's first row on, given the bytes of one row of tiles.
uint64_t job_tiles(uint strip_bytes)
{
    uint strip = job_expert * DIVIDE_UP(args.outputs, TILE_ROWS) + group_first_row() / TILE_ROWS;
    return args.weights + uint64_t(strip) * strip_bytes;
}

// Row i of the workgroup, counted from job_tiles(). Rows past the last repeat it.
uint tile_row(uint i)
{
    uint row = min(group_first_row() + i, args.outputs - 1);
    return TILE_ROWS % ROWS == 0 ? row % TILE_ROWS
                                 : row - group_first_row() / TILE_ROWS * TILE_ROWS;
}

// Where the job's column i lies in the feed.
uint feed_column(uint i)
{
    return ROUTED == ROUTED_FROM_ROWS
               ? load_uint(args.sources, min(job_first_column + i, job_end_column - 1))
               : job_first_column + i;
}

// An f16 feed for the next product. Its last input brings the zeros that fill the record.
void store_activated(uint input_index, uint column, float value)
{
    uint64_t record =
        args.results + (input_index / 128 * args.columns + column) * RECORD_BYTES(PRODUCT_F16, 0);
    uint i = input_index % 128;
    Half(record + 2 * ((i & ~3) | (i & 1) << 1 | (i & 2) >> 1)).value =
        float16_t(finite_half(value));
    if (input_index + 1 == args.outputs / 2)
        for (i = i / 2 + 1; i < 64; i++) ITEM(uint, record, i) = 0;
}

float biased(uint row, float value)
{
    precise float result = BIASED == 0
                               ? value
                               : value + load_float(args.biases, job_expert * args.outputs +
                                                                     min(row, args.outputs - 1));
    return result;
}

void store_plain(uint row, uint column, float value)
{
    uint64_t results = row_address(args.results, column, args.result_stride);
    precise float result = args.accumulate != 0 ? value + ITEM(float, results, row) : value;
    ITEM(float, results, row) = result;
}

// Row and column count from the job's first. With an ACTIVATION, even rows are gates and odd ones
// their ups, and both lanes of a pair must call.
void store_result(uint row, uint column, float value)
{
    row += group_first_row();
    column += job_first_column;
    value = biased(row, value);
    if (ACTIVATION != 0)
        value = activated(value, subgroupShuffleXor(value, 1), args.limit);
    if (row >= args.outputs || column >= job_end_column)
        return;
    if (ACTIVATION == 0)
        store_plain(row, column, value);
    else if (row % 2 == 0)
        store_activated(row / 2, column, value);
}

// The same for four rows.
void store_quad(uint row, uint column, vec4 values)
{
    row += group_first_row();
    column += job_first_column;
    if (row >= args.outputs || column >= job_end_column)
        return;
    UNROLLED(i, 4) values[i] = biased(row + i, values[i]);
    uint64_t results = row_address(args.results, column, args.result_stride);
    if (ACTIVATION != 0) {
        UNROLLED(i, 2)
            store_activated(row / 2 + i, column,
                            activated(values[2 * i], values[2 * i + 1], args.limit));
    } else if (row + 4 <= args.outputs && uint(args.results) % 16 == 0) {
        precise vec4 sums = args.accumulate != 0 ? values + ITEM(vec4, results, row / 4) : values;
        ITEM(vec4, results, row / 4) = sums;
    } else {
        UNROLLED(i, 4)
            if (row + i < args.outputs)
                store_plain(row + i, column, values[i]);
    }
}

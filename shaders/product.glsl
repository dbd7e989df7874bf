// What the three product shaders share. Workgroups that read the same weights are neighbours in x.
ARGUMENTS(product_arguments)

uint group_first_row()
{
    return (gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y) * ROWS;
}

uint group_first_column()
{
    return gl_WorkGroupID.x * COLUMNS;
}

bool group_is_idle()
{
    return group_first_row() >= args.outputs || is_idle(args.live, group_first_column());
}

void store_result(uint row, uint column, float value)
{
    if (row >= args.outputs || column >= args.columns)
        return;
    uint64_t results = row_address(args.results, column, args.result_stride);
    precise float result = value;
    if (args.accumulate != 0)
        result += ITEM(float, results, row);
    ITEM(float, results, row) = result;
}

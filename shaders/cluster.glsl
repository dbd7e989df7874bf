// Reductions over aligned runs of threads, which may span subgroups. All threads must call them.
shared float cluster_parts[GREATER(THREADS / SUBGROUP, 1)];

// Returns the index in cluster_parts of the first subgroup of this thread's run.
uint share_with_cluster(float value, uint lanes)
{
    barrier();
    if (subgroupElect())
        cluster_parts[gl_SubgroupID] = value;
    barrier();
    return gl_SubgroupID - gl_SubgroupID % (lanes / SUBGROUP);
}

float cluster_sum(float value, uint lanes)
{
    value = lanes_sum(value, min(lanes, SUBGROUP));
    if (lanes <= SUBGROUP)
        return value;
    uint first = share_with_cluster(value, lanes);
    precise float sum = 0;
    UNROLLED(i, lanes / SUBGROUP) sum += cluster_parts[first + i];
    return sum;
}

float cluster_max(float value, uint lanes)
{
    UNROLLED(bit, findMSB(min(lanes, SUBGROUP)))
        value = max(value, subgroupShuffleXor(value, 1u << bit));
    if (lanes <= SUBGROUP)
        return value;
    uint first = share_with_cluster(value, lanes);
    UNROLLED(i, lanes / SUBGROUP) value = max(value, cluster_parts[first + i]);
    return value;
}

// The normalised Walsh-Hadamard transform of each run of HADAMARD values. A thread holds a quad, or
// several, THREADS apart, where the run is longer than a workgroup. Two stages are done in the
// quad, up to five by shuffles, and the rest three at a time through shared memory.
const uint OWN_QUADS = GREATER(HADAMARD / 4 / THREADS, 1);
const uint HADAMARD_LANES = GREATER(HADAMARD / 4 / OWN_QUADS, 1);
shared vec4 hadamard_exchange[HADAMARD_LANES > SUBGROUP ? THREADS : 1];

uint own_quad(uint i)
{
    return (gl_WorkGroupID.x * OWN_QUADS + i) * THREADS + thread_index();
}

vec4 hadamard_across_threads(vec4 values, bool again)
{
    uint thread = thread_index();
    precise vec4 v = values.xxzz + values.yyww * vec4(1, -1, 1, -1);
    v = v.xyxy + v.zwzw * vec4(1, 1, -1, -1);
    UNROLLED(bit, findMSB(min(HADAMARD_LANES, SUBGROUP)))
        v = fma(v, vec4((thread >> bit & 1) != 0 ? -1 : 1), subgroupShuffleXor(v, 1u << bit));

    [[unroll]] for (uint stride = SUBGROUP; stride < HADAMARD_LANES; stride *= 8) {
        uint radix = min(8, HADAMARD_LANES / stride), own = thread / stride % radix;
        if (again || stride > SUBGROUP)
            barrier();
        hadamard_exchange[thread] = v;
        barrier();
        v = vec4(0);
        UNROLLED(other, 8)
            if (other < radix)
                v = fma(hadamard_exchange[thread + (other - own) * stride],
                        vec4((bitCount(own & other) & 1) != 0 ? -1 : 1), v);
    }
    return v;
}

void hadamard(inout vec4 quads[OWN_QUADS])
{
    vec4 parts[OWN_QUADS];
    UNROLLED(i, OWN_QUADS) parts[i] = hadamard_across_threads(quads[i], i > 0);
    UNROLLED(i, OWN_QUADS) {
        precise vec4 sum = parts[0];
        UNROLLED(j, OWN_QUADS)
            if (j > 0)
                sum += (bitCount(i & j) & 1) != 0 ? -parts[j] : parts[j];
        sum *= inversesqrt(float(HADAMARD));
        quads[i] = sum;
    }
}

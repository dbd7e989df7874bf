// The normalised Walsh-Hadamard transform of each run of HADAMARD values, four to a thread: two
// stages in registers, up to five by shuffles, and the rest three at a time through shared memory.
const uint HADAMARD_LANES = GREATER(HADAMARD / 4, 1);
shared vec4 hadamard_exchange[HADAMARD_LANES > SUBGROUP ? THREADS : 1];

vec4 hadamard(vec4 values)
{
    uint thread = thread_index();
    precise vec4 v = values.xxzz + values.yyww * vec4(1, -1, 1, -1);
    v = v.xyxy + v.zwzw * vec4(1, 1, -1, -1);
    UNROLLED(bit, findMSB(min(HADAMARD_LANES, SUBGROUP)))
        v = fma(v, vec4((thread >> bit & 1) != 0 ? -1 : 1), subgroupShuffleXor(v, 1u << bit));

    [[unroll]] for (uint stride = SUBGROUP; stride < HADAMARD_LANES; stride *= 8) {
        uint radix = min(8, HADAMARD_LANES / stride), own = thread / stride % radix;
        if (stride > SUBGROUP)
            barrier();
        hadamard_exchange[thread] = v;
        barrier();
        v = vec4(0);
        UNROLLED(other, 8) if (other < radix)
            v = fma(hadamard_exchange[thread + (other - own) * stride],
                    vec4((bitCount(own & other) & 1) != 0 ? -1 : 1), v);
    }
    v *= inversesqrt(float(HADAMARD));
    return v;
}

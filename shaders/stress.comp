#version 460
// The self-test's work for the hardware itself; runtime/check/stress.c has the other half.
//
// FILL and VERIFY stream through memory, STRESS_QUADS to a workgroup, at the bus's full rate.
// COMPUTE chains integers, floats, f16, shared memory and shuffles into one word for each
// workgroup.
#include "shaders/common.glsl"
STRESS_CONSTANTS(CONSTANT)
ARGUMENTS(stress_arguments)
WRITABLE(uvec4, 16)

const uint TURNS = STRESS_QUADS / STRESS_THREADS;

shared uint words[STRESS_THREADS], sum;

uint own_quad(uint turn)
{
    return min(gl_WorkGroupID.x * STRESS_QUADS + turn * THREADS + thread_index(), args.quads - 1);
}

// It differs from place to place, so a write that lands elsewhere shows.
uvec4 pattern(uint quad)
{
    uint bits = (args.first_quad + quad) * 0x9e3779b1u;
    return uvec4(bits, ~bits, bits << 13 | bits >> 19, bits ^ bits >> 15) ^ args.flip;
}

void verify()
{
    uvec4 found[TURNS];
    UNROLLED(turn, TURNS) found[turn] = load_uvec4(args.memory, own_quad(turn));
    UNROLLED(turn, TURNS)
        if (found[turn] != pattern(own_quad(turn)))
            ITEM(uint, args.results, 0) = own_quad(turn) + 1;
}

// Every float here is a whole number that its type holds exactly.
void compute()
{
    uint thread = thread_index(), x = gl_WorkGroupID.x % STRESS_SEEDS * THREADS + thread;
    sum = 0;
    [[dont_unroll]] for (uint turn = 0; turn < STRESS_ROUNDS; turn++) {
        float wide = fma(float(x & 0xfff), float(x >> 21), float(x >> 12 & 0xffff));
        uvec2 halves =
            uvec2(fma(f16vec2(x & 31, x >> 5 & 31), f16vec2(x >> 10 & 31), f16vec2(x >> 24)));
        x = (x + uint(wide) + halves.x * halves.y + 1) * 0x7feb352du;
        words[thread] = x ^= x >> 15;
        barrier();
        x += words[(5 * thread + turn) % THREADS] >> 1 ^ subgroupShuffleXor(x, 1);
        barrier();
    }
    atomicAdd(sum, x);
    barrier();
    if (thread == 0)
        ITEM(uint, args.results, gl_WorkGroupID.x) = sum;
}

void main()
{
    if (TASK == STRESS_FILL)
        UNROLLED(turn, TURNS) ITEM(uvec4, args.memory, own_quad(turn)) = pattern(own_quad(turn));
    else if (TASK == STRESS_VERIFY)
        verify();
    else
        compute();
}

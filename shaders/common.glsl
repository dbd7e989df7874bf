// What every shader starts with: the interface, typed views of memory, and sums across lanes.
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "shaders/interface.h"

#define CONSTANT(id, name, value) layout(constant_id = id) const uint name = value;
#define ARGUMENTS(type)                                                                            \
    layout(push_constant, scalar) uniform Arguments                                                \
    {                                                                                              \
        type args;                                                                                 \
    };

layout(local_size_x_id = 0) in;
const uint THREADS = gl_WorkGroupSize.x;
CONSTANT(1, SUBGROUP, 1)

const float LOG2_E = 1.44269504089;

// min and max for constants that size arrays, where calls are not allowed.
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(count, unit) (((count) + (unit) - 1) / (unit))
#define UNROLLED(i, count) [[unroll]] for (uint i = 0; i < (count); i++)

// Calls f(0) to f(3), for loops too long for NVIDIA's compiler to unroll, whatever it is asked.
#define EACH_OF_FOUR(f)                                                                            \
    f(0);                                                                                          \
    f(1);                                                                                          \
    f(2);                                                                                          \
    f(3)

// load_T(base, i) reads item i of memory that this dispatch does not write. A 64-bit base with a
// 32-bit offset is one instruction on AMD, and a scalar one where both are uniform.
#define READABLE(type, bytes, alignment)                                                           \
    layout(buffer_reference, scalar,                                                               \
           buffer_reference_align = alignment) restrict readonly buffer Read_##type                \
    {                                                                                              \
        type value;                                                                                \
    };                                                                                             \
    type load_##type(uint64_t base, uint i)                                                        \
    {                                                                                              \
        return Read_##type(base + i * bytes).value;                                                \
    }

// ITEM(T, base, i) is item i of memory that it may write.
#define WRITABLE(type, bytes)                                                                      \
    layout(buffer_reference, scalar, buffer_reference_align = bytes) buffer Write_##type           \
    {                                                                                              \
        type value;                                                                                \
    };                                                                                             \
    const uint BYTES_##type = bytes;
#define ITEM(type, base, i) Write_##type((base) + (i) * BYTES_##type).value

READABLE(float16_t, 2, 2)
READABLE(uint, 4, 4)
READABLE(uvec2, 8, 8)
READABLE(uvec4, 16, 16)
READABLE(float, 4, 4)
READABLE(vec2, 8, 8)
READABLE(vec4, 16, 16)
READABLE(step_counts, 16, 16)
READABLE(step_row, 32, 16)
READABLE(step_run, 32, 16)
READABLE(expert_item, 16, 16)
WRITABLE(uint, 4)
WRITABLE(uvec2, 8)
WRITABLE(float, 4)
WRITABLE(vec2, 8)
WRITABLE(vec4, 16)

uint64_t row_address(uint64_t base, uint row, uint stride)
{
    return base + uint64_t(row) * (stride * 4);
}

// The tile that holds a block of a row. The masks cut nothing: they show AMD's compiler that 24-bit
// multiplies will do, here and on the result. Its 32-bit ones run at quarter rate.
uint tile_index(uint row, uint block, uint blocks)
{
    return (row / TILE_ROWS & 0xff) * (blocks & 0xffff) + (block & 0xffff);
}

// Counted by subgroup, so that neighbours can shuffle and compilers see what is uniform.
uint thread_index()
{
    return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
}

// thread_index() / lanes, in a form that stays in a scalar register where it can.
uint cluster_index(uint lanes)
{
    return lanes % SUBGROUP == 0 ? gl_SubgroupID / (lanes / SUBGROUP) : thread_index() / lanes;
}

// Whether item `index` lies past the count at `live`. Item 0 never does, and does not wait to ask.
bool is_idle(uint64_t live, uint index)
{
    return index > 0 && index >= load_uint(live, 0);
}

float logistic(float x)
{
    precise float result = 1 / (1 + exp(-x));
    return result;
}

vec4 logistic(vec4 x)
{
    return vec4(logistic(x.x), logistic(x.y), logistic(x.z), logistic(x.w));
}

// Within f16's range. A NaN stays one, so that the sampler's check sees it.
float finite_half(float x)
{
    return isnan(x) ? x : clamp(x, -65504, 65504);
}

uint pack_finite(vec2 pair)
{
    return packHalf2x16(vec2(finite_half(pair.x), finite_half(pair.y)));
}

// Floats in rising order, as integers. The two zeros are equal.
uint rank_of(float value)
{
    uint bits = floatBitsToUint(value);
    return bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}

float value_of(uint rank)
{
    return uintBitsToFloat(rank >= 0x80000000u ? rank & 0x7fffffffu : ~rank);
}

// Not dot(), whose order of addition is the compiler's choice.
float total(vec4 v)
{
    precise float sum = (v.x + v.y) + (v.z + v.w);
    return sum;
}

// The sum over each aligned run of `lanes`, a power of two up to the subgroup's size.
float lanes_sum(float value, uint lanes)
{
    precise float sum = value;
    UNROLLED(bit, findMSB(lanes)) sum += subgroupShuffleXor(sum, 1u << bit);
    return sum;
}

// The fast executor for the CPU: int8 activations against integer weights, and an f16 KV pool.
#include "kernels/cpu/cpu.h"

#include "kernels/cpu/lanes.h"

#include <cpuid.h>

static float dot(const float *a, const float *b, uint32_t count)
{
    __m256 sums = _mm256_setzero_ps();
    for (uint32_t i = 0; i < count; i += 8)
        sums = _mm256_fmadd_ps(_mm256_loadu_ps(a + i), _mm256_loadu_ps(b + i), sums);
    return lanes_sum(sums);
}

static void gate(float *result, const float *values, const float *gates, uint32_t count)
{
    for (uint32_t i = 0; i < count; i += 8) {
        __m256 divisor = 1.0F + lanes_exp(-_mm256_loadu_ps(gates + i));
        _mm256_storeu_ps(result + i, _mm256_loadu_ps(values + i) / divisor);
    }
}

static void hadamard(float *values, uint32_t block)
{
    // Strides 1, 2 and 4 stay within a vector: each lane takes its partner, plus or minus itself.
    for (uint32_t i = 0; i < block; i += 8) {
        __m256 x = _mm256_loadu_ps(values + i);
        x = _mm256_fmadd_ps(x, _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1),
                            _mm256_permute_ps(x, _MM_SHUFFLE(2, 3, 0, 1)));
        x = _mm256_fmadd_ps(x, _mm256_setr_ps(1, 1, -1, -1, 1, 1, -1, -1),
                            _mm256_permute_ps(x, _MM_SHUFFLE(1, 0, 3, 2)));
        x = _mm256_fmadd_ps(x, _mm256_setr_ps(1, 1, 1, 1, -1, -1, -1, -1),
                            _mm256_permute2f128_ps(x, x, 1));
        _mm256_storeu_ps(values + i, x);
    }
    for (size_t stride = 8; stride < block; stride *= 2) {
        for (size_t i = 0; i < block; i = (i + stride + 8) & ~stride) {
            __m256 a = _mm256_loadu_ps(values + i), b = _mm256_loadu_ps(values + i + stride);
            _mm256_storeu_ps(values + i, a + b);
            _mm256_storeu_ps(values + i + stride, a - b);
        }
    }
}

static void lay_out(struct host *host)
{
    struct cpu cpu;
    cpu_lay_out_weights(host, &cpu);
    cpu_lay_out_products(host, &cpu);
    struct cpu *kept = HOST_TAKE(host, work, struct cpu, 1);
    if (kept)
        *kept = cpu;
    host->own = kept;
}

static void delta_rule(const struct host *host, float *result, float *state,
                       const struct delta_inputs *inputs)
{
    // Its loop takes four vectors of a head at a time.
    uint32_t size = host->op->delta_net.head_size;
    const struct cpu_loops *loops = cpu_loops(host);
    (size < 2 * loops->tile_rows ? &cpu_avx2_loops : loops)
        ->delta_rule(result, state, inputs, size);
}

// Not __builtin_cpu_supports, which needs a run-time library that the static build lacks.
__attribute__((target("xsave"))) static bool has_avx512_dot(void)
{
    enum { REGISTERS = 0xe6, FEATURES = bit_AVX512F | bit_AVX512BW };
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid_count(7, 0, &a, &b, &c, &d);
    return (b & FEATURES) == FEATURES && c & bit_AVX512VNNI &&
           (_xgetbv(0) & REGISTERS) == REGISTERS;
}

struct executor *cpu_executor_open(const struct executor_options *options, struct error *error)
{
    (void)error;
    static const struct host_kernels kernels = {
        .cache_value_bytes = sizeof(uint16_t),
        .lay_out = lay_out,
        .load = cpu_load_weights,
        .multiply = cpu_multiply,
        .store = cpu_store,
        .attend = cpu_attend,
        .delta_rule = delta_rule,
        .dot = dot,
        .gate = gate,
        .hadamard = hadamard,
    };
    bool wide = !options->without_dot && has_avx512_dot();
    const struct cpu_loops *loops = wide ? &cpu_avx512_loops : &cpu_avx2_loops;
    struct host *host = host_open(&kernels, loops->name, options->threads);
    host->variant = loops;
    return &host->executor;
}

#include "runtime/check/stress.h"

#include "kernels/gpu/shaders.h"
#include "runtime/base/clock.h"

#include <math.h>

enum { WORKGROUPS = 1 << 14, QUAD_BYTES = 16 };

static const uint64_t PIECE_BYTES = GIB, UNCACHED_BYTES = 256 * MIB;

static struct gpu_variant variant_for(uint32_t task)
{
    return VARIANT(stress, STRESS_THREADS, task);
}

bool stress_open(struct stress *stress, struct gpu *gpu, struct pool *pool, struct error *error)
{
    *stress = (struct stress){gpu, gpu_list_create(gpu, error)};
    if (stress->list)
        stress->results = gpu_allocate_shared(gpu, WORKGROUPS * sizeof *stress->results,
                                              &stress->results_address, error);
    for (uint32_t task = 0; task <= STRESS_COMPUTE; task++) {
        const struct gpu_variant variant = variant_for(task);
        gpu_require(gpu, &variant);
    }
    return stress->results && gpu_compile(gpu, pool, error);
}

static bool run(struct stress *stress, uint32_t task, uint32_t workgroups,
                struct stress_arguments arguments, struct error *error)
{
    const struct gpu_variant variant = variant_for(task);
    arguments.results = stress->results_address;
    gpu_list_begin(stress->list);
    gpu_dispatch(stress->list, &variant, (struct gpu_grid){workgroups, 1, 1}, &arguments,
                 sizeof arguments);
    return gpu_list_end(stress->list, error) && gpu_submit(stress->list, error) &&
           gpu_wait(stress->gpu, error);
}

// ---- Compute units ----

static uint32_t stir(uint32_t x)
{
    uint32_t wide = (x & 0xfff) * (x >> 21) + (x >> 12 & 0xffff), factor = x >> 10 & 31;
    uint32_t halves = ((x & 31) * factor + (x >> 24)) * ((x >> 5 & 31) * factor + (x >> 24));
    x = (x + wide + halves + 1) * 0x7feb352dU;
    return x ^ x >> 15;
}

// The shader's `compute`, in integers alone.
static uint32_t expected_word(uint32_t seed)
{
    uint32_t x[STRESS_THREADS], words[STRESS_THREADS], sum = 0;
    for (uint32_t i = 0; i < STRESS_THREADS; i++)
        x[i] = seed * STRESS_THREADS + i;
    for (uint32_t turn = 0; turn < STRESS_ROUNDS; turn++) {
        for (uint32_t i = 0; i < STRESS_THREADS; i++)
            words[i] = stir(x[i]);
        for (uint32_t i = 0; i < STRESS_THREADS; i++)
            x[i] = words[i] + (words[(5 * i + turn) % STRESS_THREADS] >> 1 ^ words[i ^ 1]);
    }
    for (uint32_t i = 0; i < STRESS_THREADS; i++)
        sum += x[i];
    return sum;
}

bool stress_units(struct stress *stress, struct unit_findings *findings, struct error *error)
{
    uint32_t count = gpu_features(stress->gpu)->software ? STRESS_SEEDS : WORKGROUPS;
    uint32_t expected[STRESS_SEEDS];
    for (uint32_t seed = 0; seed < STRESS_SEEDS; seed++)
        expected[seed] = expected_word(seed);
    for (uint32_t i = 0; i < count; i++)
        stress->results[i] = ~expected[i % STRESS_SEEDS];
    if (!run(stress, STRESS_COMPUTE, count, (struct stress_arguments){0}, error))
        return false;
    *findings = (struct unit_findings){count};
    for (uint32_t i = 0; i < count; i++)
        findings->wrong += stress->results[i] != expected[i % STRESS_SEEDS];
    return true;
}

// ---- Memory ----

struct sweep {
    uint32_t task, flip;
    double deadline; // after which what is left stays out of this sweep and the later ones
};

// `offset` counts through all blocks.
static bool sweep_piece(struct stress *stress, struct sweep sweep, struct gpu_span piece,
                        uint64_t offset, struct memory_findings *findings, struct error *error)
{
    const struct stress_arguments arguments = {.memory = piece.address,
                                               .quads = (uint32_t)(piece.bytes / QUAD_BYTES),
                                               .first_quad = (uint32_t)(offset / QUAD_BYTES),
                                               .flip = sweep.flip};
    *stress->results = 0;
    double started = clock_seconds();
    if (!run(stress, sweep.task, DIVIDE_UP(arguments.quads, STRESS_QUADS), arguments, error))
        return false;
    double rate = (double)piece.bytes / (clock_seconds() - started);
    if (sweep.task == STRESS_VERIFY && piece.bytes >= UNCACHED_BYTES)
        findings->bytes_per_second = fmax(findings->bytes_per_second, rate);
    if (*stress->results && !findings->wrong) {
        findings->wrong = true;
        findings->wrong_at = offset + (uint64_t)(*stress->results - 1) * QUAD_BYTES;
    }
    return true;
}

static bool sweep_all(struct stress *stress, struct sweep sweep, struct memory_findings *findings,
                      struct error *error)
{
    uint64_t done = 0;
    struct gpu_span rest;
    for (uint32_t block = 0; gpu_span(stress->gpu, block, &rest); block++) {
        for (uint64_t bytes = 1; bytes; rest.address += bytes, rest.bytes -= bytes) {
            bytes = LESSER(LESSER(rest.bytes, PIECE_BYTES), findings->tested - done);
            bytes -= bytes % QUAD_BYTES;
            const struct gpu_span piece = {rest.address, bytes};
            if (bytes && !sweep_piece(stress, sweep, piece, done, findings, error))
                return false;
            done += bytes;
            if (clock_seconds() > sweep.deadline)
                findings->tested = done;
        }
    }
    return true;
}

bool stress_memory(struct stress *stress, uint64_t bytes_max, double seconds,
                   struct memory_findings *findings, struct error *error)
{
    *findings = (struct memory_findings){0};
    struct gpu_span span;
    for (uint32_t block = 0; gpu_span(stress->gpu, block, &span); block++)
        findings->bytes += span.bytes;
    findings->tested = LESSER(findings->bytes, bytes_max);
    const struct sweep sweeps[] = {
        {STRESS_FILL, 0, clock_seconds() + seconds / 4},
        {STRESS_VERIFY, 0, INFINITY},
        {STRESS_FILL, ~0U, INFINITY},
        {STRESS_VERIFY, ~0U, INFINITY},
    };
    for (size_t i = 0; i < COUNT_OF(sweeps) && !findings->wrong; i++)
        if (!sweep_all(stress, sweeps[i], findings, error))
            return false;
    return true;
}

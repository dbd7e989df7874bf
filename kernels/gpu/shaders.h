// The embedded shaders, and C's view of their specialisation constants.
#pragma once

#include "runtime/gpu/gpu.h"
#include "shaders/interface.h"

#define SHADERS(X)                                                                                 \
    X(embed, EMBED_CONSTANTS)                                                                      \
    X(prepare, PREPARE_CONSTANTS)                                                                  \
    X(ternary, TERNARY_CONSTANTS)                                                                  \
    X(ternary_cores, TERNARY_CORES_CONSTANTS)                                                      \
    X(blocks, BLOCKS_CONSTANTS)                                                                    \
    X(blocks_cores, BLOCKS_CORES_CONSTANTS)                                                        \
    X(route, ROUTE_CONSTANTS)                                                                      \
    X(dense, DENSE_CONSTANTS)                                                                      \
    X(store, STORE_CONSTANTS)                                                                      \
    X(attend, ATTEND_CONSTANTS)                                                                    \
    X(delta_net, DELTA_NET_CONSTANTS)                                                              \
    X(adjust, SAMPLE_CONSTANTS)                                                                    \
    X(survey, SAMPLE_CONSTANTS)                                                                    \
    X(choose, SAMPLE_CONSTANTS)                                                                    \
    X(stress, STRESS_CONSTANTS)

#define CONSTANT_MEMBER(id, name, value) uint32_t name;
#define DECLARE_SHADER(name, CONSTANTS)                                                            \
    extern const struct gpu_shader name##_shader;                                                  \
    struct name##_constants {                                                                      \
        CONSTANTS(CONSTANT_MEMBER)                                                                 \
    };
SHADERS(DECLARE_SHADER)

// VARIANT(store, threads, .HEAD = 64, .HALF = true)
#define VARIANT(name, threads, ...)                                                                \
    shader_variant(&name##_shader, threads, &(struct name##_constants){__VA_ARGS__},               \
                   sizeof(struct name##_constants))

struct gpu_variant shader_variant(const struct gpu_shader *shader, uint32_t threads,
                                  const void *constants, size_t bytes);

// Changes whenever any shader does.
uint64_t shaders_hash(void);

#include "kernels/gpu/shaders.h"

#include <string.h>
#include <xxhash.h>

static const uint32_t embed_words[] = {
#include "shaders/embed.inc"
};
static const uint32_t prepare_words[] = {
#include "shaders/prepare.inc"
};
static const uint32_t ternary_words[] = {
#include "shaders/ternary.inc"
};
static const uint32_t ternary_cores_words[] = {
#include "shaders/ternary_cores.inc"
};
static const uint32_t blocks_words[] = {
#include "shaders/blocks.inc"
};
static const uint32_t blocks_cores_words[] = {
#include "shaders/blocks_cores.inc"
};
static const uint32_t route_words[] = {
#include "shaders/route.inc"
};
static const uint32_t dense_words[] = {
#include "shaders/dense.inc"
};
static const uint32_t store_words[] = {
#include "shaders/store.inc"
};
static const uint32_t attend_words[] = {
#include "shaders/attend.inc"
};
static const uint32_t delta_net_words[] = {
#include "shaders/delta_net.inc"
};
static const uint32_t adjust_words[] = {
#include "shaders/adjust.inc"
};
static const uint32_t survey_words[] = {
#include "shaders/survey.inc"
};
static const uint32_t choose_words[] = {
#include "shaders/choose.inc"
};
static const uint32_t stress_words[] = {
#include "shaders/stress.inc"
};

#define CONSTANT_NAME(id, name, value) #name " "
#define DEFINE_SHADER(name, CONSTANTS)                                                             \
    const struct gpu_shader name##_shader = {#name, CONSTANTS(CONSTANT_NAME), name##_words,        \
                                             sizeof name##_words};                                 \
    _Static_assert(sizeof(struct name##_constants) <= GPU_CONSTANTS_MAX * sizeof(uint32_t), #name);
SHADERS(DEFINE_SHADER)

struct gpu_variant shader_variant(const struct gpu_shader *shader, uint32_t threads,
                                  const void *constants, size_t bytes)
{
    struct gpu_variant variant = {.shader = shader, .threads = threads};
    memcpy(variant.constants, constants, bytes);
    return variant;
}

uint64_t shaders_hash(void)
{
    uint64_t hash = 0;
#define ADD_TO_HASH(name, CONSTANTS)                                                               \
    hash = XXH3_64bits_withSeed(name##_words, sizeof name##_words, hash);
    SHADERS(ADD_TO_HASH)
    return hash;
}

#include "kernels/gpu/method.h"

_Static_assert(PROFILE_DOT == PRODUCT_DOT && PROFILE_HALF == PRODUCT_HALF &&
                   PROFILE_SAD == PRODUCT_SAD,
               "profiles and shaders number the products alike");

enum {
    OWN_RESULTS_MAX = 64, // of a lane; more would spill on any GPU
    CODEBOOK_BYTES_MAX = 16 << 10,
    EXCHANGE_BYTES = 16 << 10, // leaves room for several workgroups on a compute unit
};

void method_settle(struct method *method, bool without_dot)
{
    method->bank_bytes_max = 2 * GIB - 16 * MIB; // every driver grants an allocation of this size
    struct arithmetic *arithmetic = &method->arithmetic;
    *arithmetic =
        profile_match(&method->profile, TOPIC_ARITHMETIC, CONDITION_ANY, NULL)->choice.arithmetic;
    if (arithmetic->product == PROFILE_AUTO)
        arithmetic->product = method->features.dot ? PRODUCT_DOT : PRODUCT_HALF;
    if (arithmetic->product == PRODUCT_DOT && without_dot)
        arithmetic->product = PRODUCT_HALF;
    arithmetic->trits &= arithmetic->product == PRODUCT_DOT;
    method->packing = arithmetic->product == PRODUCT_SAD ? PACKING_SIGNS
                      : arithmetic->trits                ? PACKING_TRITS
                                                         : PACKING_CODES;
}

uint32_t method_slices(const struct method *method, uint32_t inputs, uint32_t outputs)
{
    const struct condition shape = {.inputs = inputs, .outputs = outputs};
    return LESSER(method_choose(method, TOPIC_SLICES, shape).slices,
                  DIVIDE_UP(inputs, TILE_INPUTS));
}

uint32_t tiling_threads(const struct method *method, const struct tiling *tiling)
{
    uint32_t owners = tiling->rows / tiling->own_rows * (tiling->columns / tiling->own_columns);
    return owners * tiling->splits * (tiling->cores ? method->features.subgroup : 1);
}

uint32_t tiling_exchanged(const struct method *method, const struct tiling *tiling)
{
    uint32_t column_bytes =
        tiling_threads(method, tiling) * tiling->own_rows * (uint32_t)sizeof(float);
    return LESSER(tiling->own_columns, EXCHANGE_BYTES / column_bytes);
}

struct tiling tiling_narrowed(struct tiling tiling, uint32_t width)
{
    if (!tiling.cores && tiling.columns == tiling.own_columns)
        tiling.columns = tiling.own_columns = DIVIDE_UP(width, DIVIDE_UP(width, tiling.columns));
    return tiling;
}

static bool cores_allow(const struct method *method, enum topic topic, const struct tiling *tiling,
                        uint32_t threads)
{
    const struct gpu_features *features = &method->features;
    uint32_t side = features->core_side;
    // The f16 cores add in an order of their own.
    bool suited = topic == TOPIC_TERNARY ? method->arithmetic.product == PRODUCT_DOT
                                         : features->half_cores && !method->exact;
    // As in cores.glsl: the staged rows and columns, a matrix for each subgroup, and the scales or
    // a codebook.
    uint32_t staged = tiling->splits * (tiling->rows + tiling->columns);
    uint32_t row_bytes = topic == TOPIC_TERNARY && features->core_depth < 16 ? 272 : 144;
    uint32_t shared_bytes = staged * row_bytes + threads / features->subgroup * side * side * 4 +
                            (topic == TOPIC_TERNARY ? staged * 16 : CODEBOOK_BYTES_MAX);
    return side && suited && tiling->own_rows % side == 0 && tiling->own_columns % side == 0 &&
           shared_bytes <= features->shared_bytes &&
           tiling->own_rows * tiling->own_columns <= 2 * OWN_RESULTS_MAX * features->subgroup;
}

static bool tiling_allowed(const struct method *method, enum topic topic,
                           const struct tiling *tiling)
{
    if (tiling->rows % tiling->own_rows || tiling->columns % tiling->own_columns)
        return false;
    uint32_t threads = tiling_threads(method, tiling);
    if (threads > method->features.threads_max || threads % method->features.subgroup)
        return false;
    if (tiling->cores)
        return cores_allow(method, topic, tiling, threads);
    // Neighbouring lanes may hold a gate and its up.
    return tiling->rows / tiling->own_rows % 2 == 0 &&
           tiling->own_rows * tiling->own_columns <= OWN_RESULTS_MAX &&
           (tiling->splits == 1 || tiling_exchanged(method, tiling) > 0);
}

static bool delta_allowed(const struct method *method, const struct delta_tiling *tiling)
{
    uint32_t staged_bytes = tiling->tokens * (2 * DELTA_HEAD_SIZE_MAX + tiling->values + 4) * 4;
    return __builtin_popcount(tiling->values) == 1 && __builtin_popcount(tiling->own_values) == 1 &&
           tiling->values >= 4 * tiling->own_values &&
           tiling->values / tiling->own_values * DELTA_LANES <= method->features.threads_max &&
           staged_bytes <= method->features.shared_bytes;
}

bool method_allows(const struct method *method, enum topic topic, const union choice *choice)
{
    switch (topic) {
    case TOPIC_TERNARY:
    case TOPIC_BLOCKS:
        return tiling_allowed(method, topic, &choice->tiling);
    case TOPIC_ATTENTION:
        return choice->attention.heads * choice->attention.rows <= 32;
    case TOPIC_DELTA_NET:
        return delta_allowed(method, &choice->delta);
    default:
        return true;
    }
}

union choice method_choose(const struct method *method, enum topic topic, struct condition wanted)
{
    wanted.product = method->arithmetic.product;
    const struct rule *rule = NULL;
    while ((rule = profile_match(&method->profile, topic, wanted, rule)))
        if (method_allows(method, topic, &rule->choice))
            return rule->choice;
    // Every topic's first value is a count of rows or heads that 32 or 1 suits.
    return (union choice){
        .values = {topic == TOPIC_ATTENTION || topic == TOPIC_DENSE ? 1 : TILE_ROWS, 1, 1, 1, 1, 1,
                   0}};
}

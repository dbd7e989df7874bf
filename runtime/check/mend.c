#include "runtime/check/mend.h"

#include "kernels/gpu/alone.h"

#include <string.h>

bool mend_reload(struct runner *runner, const struct demand *demand, struct error *error)
{
    struct executor *executor = runner->executor;
    alone_unload(gpu_executor_of(executor));
    // Another packing may need more memory.
    return runner_plan(runner, demand, error) &&
           executor->methods->load(executor, &runner->model.ops, &runner->plan.capacity, error);
}

// Whether an earlier rule for the same shapes takes this one's place at the width.
static bool is_shadowed(const struct method *method, const struct rule *rule, uint32_t width)
{
    for (const struct rule *other = method->profile.rules; other < rule; other++) {
        struct condition condition = other->condition;
        bool covers = !condition.width || condition.width >= width;
        condition.width = rule->condition.width;
        if (other->topic == rule->topic && covers &&
            memcmp(&condition, &rule->condition, sizeof condition) == 0 &&
            method_allows(method, other->topic, &other->choice))
            return true;
    }
    return false;
}

// Removes the topic's rules that can be in use at the width, or with width 0 all of them. Later
// rules take over, and after the last the plainest kernel.
static void strike(struct method *method, enum topic topic, uint32_t width)
{
    struct profile *profile = &method->profile;
    for (uint32_t i = profile->rule_count; i-- > 0;) {
        struct rule *rule = &profile->rules[i];
        bool covers = !rule->condition.width || rule->condition.width >= width;
        if (rule->topic == topic && covers && !(width && is_shadowed(method, rule, width)))
            memmove(rule, rule + 1, (--profile->rule_count - i) * sizeof *rule);
    }
}

// Each is plainer than the one before. Returns NULL past the last.
static const char *simplify(struct arithmetic *arithmetic, uint32_t *tried)
{
    if (arithmetic->half_attention) {
        arithmetic->half_attention = false;
        return "f16 attention";
    }
    if (arithmetic->trits) {
        arithmetic->trits = false;
        return "five weights a byte";
    }
    *tried |= 1U << arithmetic->product;
    arithmetic->product = *tried >> PRODUCT_HALF & 1 ? PRODUCT_DOT : PRODUCT_HALF;
    return *tried >> arithmetic->product & 1 ? NULL : "the inner product";
}

static bool mend_arithmetic(struct runner *runner, const struct demand *demand, struct exam *exam,
                            struct grade failed, const char **change, struct error *error)
{
    struct gpu_executor *executor = gpu_executor_of(runner->executor);
    struct arithmetic arithmetic = executor->method.arithmetic;
    bool passed = false;
    for (uint32_t tried = 0; !passed && (*change = simplify(&arithmetic, &tried));) {
        gpu_executor_set_arithmetic(executor, arithmetic);
        if (!mend_reload(runner, demand, error) || !exam_retake(exam, failed, &passed, error))
            return false;
    }
    return true;
}

bool mend(struct runner *runner, const struct demand *demand, struct exam *exam,
          struct grade failed, const char **change, struct error *error)
{
    struct method *method = &gpu_executor_of(runner->executor)->method;
    const struct profile before = method->profile;
    // Each topic's first choice goes, then its second too, then all of them.
    for (uint32_t depth = 1; depth <= 3; depth++) {
        for (enum topic topic = TOPIC_SLICES + 1; topic < TOPIC_COUNT; topic++) {
            for (uint32_t i = 0; i < depth; i++)
                strike(method, topic, i < 2 ? failed.width : 0);
            bool passed;
            if (!exam_retake(exam, failed, &passed, error))
                return false;
            *change = profile_topic_name(topic);
            if (passed)
                return mend_reload(runner, demand, error);
            method->profile = before;
        }
    }
    return mend_arithmetic(runner, demand, exam, failed, change, error);
}

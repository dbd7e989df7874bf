#include "runtime/engine/plan.h"

#include <stdio.h>

// On the host, a context that nobody asked for leaves the first share of free memory to other
// programs, and takes at most the second: all of it is resident, and a CPU would never fill more.
enum { HOST_SPARE_PERCENT = 10, HOST_POOL_PERCENT = 15 };

struct size_text {
    char text[24];
};

static struct size_text size_text(uint64_t bytes)
{
    struct size_text size;
    if (bytes < GIB)
        snprintf(size.text, sizeof size.text, "%.1f MiB", (double)bytes / MIB);
    else
        snprintf(size.text, sizeof size.text, "%.2f GiB", (double)bytes / GIB);
    return size;
}

static bool service_is_apart(const struct plan *plan)
{
    return plan->budget.gpu && !plan->budget.one_ram;
}

uint64_t plan_total(const struct plan *plan)
{
    const struct footprint *bytes = &plan->footprint;
    return bytes->weights + bytes->kv + bytes->state + bytes->work +
           (service_is_apart(plan) ? 0 : plan->service_bytes);
}

uint64_t plan_available(const struct plan *plan)
{
    return plan->budget.gpu ? plan->budget.gpu : plan->budget.host;
}

struct question {
    const struct executor *executor;
    const struct op_list *ops;
    const struct demand *demand;
    struct budget budget;
};

static struct plan plan_for(const struct question *question, uint32_t context)
{
    const struct demand *demand = question->demand;
    struct plan plan = {
        .context = context,
        .sequence = LESSER(demand->sequence, context),
        .service_bytes = demand->service_bytes,
        .budget = question->budget,
    };
    plan.capacity = (struct capacity){
        .slots = demand->slots,
        .pages = DIVIDE_UP(context, PAGE_TOKENS),
        .sequence_pages = DIVIDE_UP(plan.sequence, PAGE_TOKENS),
        .rows = demand->rows,
        .outputs = demand->outputs,
    };
    const struct executor *executor = question->executor;
    plan.footprint = executor->methods->measure(executor, question->ops, &plan.capacity);
    return plan;
}

static bool is_addressable(const struct plan *plan)
{
    return !plan->footprint.pages_max || plan->capacity.pages <= plan->footprint.pages_max;
}

// In tokens; 0 if not even a page fits. Work space may grow with the context too, so this searches.
static uint32_t largest_context(const struct question *question, uint32_t most_pages,
                                uint64_t bytes)
{
    uint32_t fits = 0;
    while (fits < most_pages) {
        uint32_t pages = fits + DIVIDE_UP(most_pages - fits, 2);
        struct plan plan = plan_for(question, pages * PAGE_TOKENS);
        if (plan_total(&plan) <= bytes && is_addressable(&plan))
            fits = pages;
        else
            most_pages = pages - 1;
    }
    return fits * PAGE_TOKENS;
}

static uint32_t default_context(const struct question *question)
{
    const struct demand *demand = question->demand;
    uint64_t useful = (uint64_t)demand->slots * DIVIDE_UP(demand->sequence, PAGE_TOKENS);
    uint64_t bytes = question->budget.gpu;
    if (!bytes) {
        struct plan least = plan_for(question, PAGE_TOKENS);
        uint64_t percent = question->budget.host / 100;
        bytes = LESSER(percent * (100 - HOST_SPARE_PERCENT),
                       plan_total(&least) + percent * HOST_POOL_PERCENT);
    }
    uint32_t context =
        largest_context(question, (uint32_t)LESSER(useful, CONTEXT_MAX / PAGE_TOKENS), bytes);
    return GREATER(context, PAGE_TOKENS);
}

static bool refuse(const struct question *question, const struct plan *plan, struct error *error)
{
    const char *device = question->executor->device, *remedy = question->demand->remedy;
    uint64_t available = plan_available(plan);
    uint32_t fits = largest_context(question, plan->capacity.pages, available);
    if (fits)
        return FAIL(error,
                    "a context of %u tokens needs %s in all, but %s is free on %s: enough for %u "
                    "tokens; lower %s",
                    plan->context, size_text(plan_total(plan)).text, size_text(available).text,
                    device, fits, remedy);
    struct plan least = plan_for(question, PAGE_TOKENS);
    bool hopeless = least.footprint.weights >= available;
    return FAIL(error,
                "the model needs at least %s (%s of weights), but %s is free on %s; use a smaller "
                "model%s%s",
                size_text(plan_total(&least)).text, size_text(least.footprint.weights).text,
                size_text(available).text, device, hopeless ? "" : ", or lower ",
                hopeless ? "" : remedy);
}

bool plan_make(struct plan *plan, const struct executor *executor, const struct op_list *ops,
               const struct demand *demand, struct budget budget, struct error *error)
{
    struct question question = {executor, ops, demand, budget};
    *plan = plan_for(&question, demand->context ? demand->context : default_context(&question));
    if (demand->service_bytes > budget.host)
        return FAIL(
            error, "requests need %s beside the model, but %s is free on the host; lower %s",
            size_text(demand->service_bytes).text, size_text(budget.host).text, demand->remedy);
    if (plan_total(plan) <= plan_available(plan) && !is_addressable(plan))
        return FAIL(error, "%s can address a context of %u tokens at most; lower %s",
                    executor->device, plan->footprint.pages_max * PAGE_TOKENS, demand->remedy);
    return plan_total(plan) <= plan_available(plan) || refuse(&question, plan, error);
}

void plan_describe(const struct plan *plan, void (*print)(const char *line))
{
    char pool[64], slots[32], available[48], line[128];
    snprintf(pool, sizeof pool, "%u tokens, up to %u in one request", plan->context,
             plan->sequence);
    snprintf(slots, sizeof slots, "%u slot%s", plan->capacity.slots,
             plan->capacity.slots == 1 ? "" : "s");
    snprintf(available, sizeof available, "of %s free", size_text(plan_available(plan)).text);
    const struct {
        const char *name;
        uint64_t bytes;
        const char *note;
    } rows[] = {
        {"weights", plan->footprint.weights, NULL},
        {"KV pool", plan->footprint.kv, pool},
        {"recurrent state", plan->footprint.state, slots},
        {"work space", plan->footprint.work, NULL},
        {"service", plan->service_bytes,
         service_is_apart(plan) ? "on the host, not in the total" : NULL},
        {"total", plan_total(plan), available},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        snprintf(line, sizeof line, "  %-16s %10s%s%s", rows[i].name, size_text(rows[i].bytes).text,
                 rows[i].note ? "  " : "", rows[i].note ? rows[i].note : "");
        print(line);
    }
}

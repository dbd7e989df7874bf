#include "runtime/cli/command.h"
#include "runtime/cli/report.h"
#include "runtime/watch/child.h"

#include <stdio.h>

static void print_line(const char *line)
{
    puts(line);
}

static void print_json(const struct runner *runner)
{
    const struct plan *plan = &runner->plan;
    const struct {
        const char *key;
        uint64_t number;
    } fields[] = {
        {"slots", plan->capacity.slots},      {"context", plan->context},
        {"request_context", plan->sequence},  {"weights_bytes", plan->footprint.weights},
        {"kv_bytes", plan->footprint.kv},     {"state_bytes", plan->footprint.state},
        {"work_bytes", plan->footprint.work}, {"service_bytes", plan->service_bytes},
        {"total_bytes", plan_total(plan)},    {"available_bytes", plan_available(plan)},
    };
    struct report_json json;
    report_begin(&json, runner);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        yyjson_mut_obj_add_uint(json.doc, json.root, fields[i].key, fields[i].number);
    report_end(&json);
}

static bool run(const struct settings *settings, struct error *error)
{
    struct runner runner;
    if (!(*settings->board ? runner_imagine : runner_open)(&runner, settings, error))
        return false;
    struct demand demand = child_demand(&runner, settings);
    bool fits = runner_plan(&runner, &demand, error);
    if (fits && settings->json) {
        print_json(&runner);
    } else if (fits) {
        runner_describe(&runner, print_line);
        plan_describe(&runner.plan, print_line);
    }
    runner_close(&runner);
    return fits;
}

const struct command plan_command = {
    .name = "plan",
    .summary = "show the memory that serving would take, here or on a --board",
    .operand = OPERAND_MODEL,
    .groups = SETTINGS_MEMORY | SETTINGS_DEVICE | SETTINGS_REPORT,
    .run = run,
};

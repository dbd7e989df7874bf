#include "runtime/check/selftest.h"
#include "runtime/base/log.h"
#include "runtime/cli/command.h"
#include "runtime/cli/report.h"
#include "runtime/engine/engine.h"
#include "runtime/watch/child.h"

#include <stdio.h>

static void print_text(void *context, struct selftest_line line)
{
    (void)context;
    char text[sizeof(struct error)];
    snprintf(text, sizeof text, "%s", line.text);
    log_mask_controls(text);
    printf(SELFTEST_LINE "\n", verdict_name(line.verdict), line.check, text);
    fflush(stdout); // the next check may hang the machine
}

static void add_json(void *context, struct selftest_line line)
{
    struct report_json *json = context;
    yyjson_mut_val *item =
        yyjson_mut_arr_add_obj(json->doc, yyjson_mut_obj_get(json->root, "checks"));
    yyjson_mut_obj_add_str(json->doc, item, "check", line.check);
    yyjson_mut_obj_add_str(json->doc, item, "verdict", verdict_name(line.verdict));
    yyjson_mut_obj_add_strcpy(json->doc, item, "text", line.text);
}

static bool run(const struct settings *settings, struct error *error)
{
    struct runner runner;
    struct demand demand;
    struct report_json json;
    struct selftest test = {&runner, &demand, .thorough = true,
                            .print = settings->json ? add_json : print_text, .context = &json};
    bool opened =
        (*settings->model ? runner_open : selftest_open_specimen)(&runner, settings, error);
    if (settings->json) {
        report_begin(&json, opened ? &runner : NULL);
        yyjson_mut_obj_add_arr(json.doc, json.root, "checks");
    }
    if (opened)
        demand = *settings->model ? child_demand(&runner, settings)
                                  : engine_demand(&runner, settings, 0);
    else
        selftest_say(&test, VERDICT_FAIL, "open", "%s", error->text);
    bool passed = opened && selftest_run(&test, error);
    if (settings->json) {
        yyjson_mut_obj_add_bool(json.doc, json.root, "passed", passed);
        report_end(&json);
    }
    if (opened)
        runner_close(&runner);
    return passed || FAIL(error, "the self-test failed");
}

const struct command selftest_command = {
    .name = "selftest",
    .summary = "check the device, the machine and the model, as every start does",
    .operand = OPERAND_ANY_MODEL,
    .groups = SETTINGS_MEMORY | SETTINGS_DEVICE | SETTINGS_REPORT | SETTINGS_SELFTEST,
    .run = run,
};

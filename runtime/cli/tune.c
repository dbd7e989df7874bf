#include "runtime/check/tune.h"
#include "runtime/base/files.h"
#include "runtime/base/log.h"
#include "runtime/cli/command.h"
#include "runtime/cli/report.h"

#include <stdio.h>

static bool check(const struct settings *settings, struct error *error)
{
    return settings->device == DEVICE_AUTO || settings->device == DEVICE_GPU ||
           FAIL(error, "only a GPU can be tuned; leave out --device");
}

static void print_table(const struct tuning *tuning)
{
    printf("%-10s %6s %7s %5s %10s %10s\n", "kernel", "inputs", "outputs", "width", "before, us",
           "after, us");
    for (const struct finding *found = tuning->findings;
         found < tuning->findings + tuning->finding_count; found++)
        printf("%-10s %6u %7u %5u %10.1f %10.1f\n", profile_topic_name(found->subject.topic),
               found->subject.inputs, found->subject.outputs, found->width,
               found->seconds_before * 1e6, found->seconds * 1e6);
    printf("Timed %u candidates; %u failed their check. The profile is %s\n", tuning->timed,
           tuning->dropped, tuning->path);
}

static void print_json(const struct runner *runner, const struct tuning *tuning)
{
    struct report_json json;
    report_begin(&json, runner);
    yyjson_mut_obj_add_str(json.doc, json.root, "profile", tuning->path);
    yyjson_mut_obj_add_uint(json.doc, json.root, "timed", tuning->timed);
    yyjson_mut_obj_add_uint(json.doc, json.root, "dropped", tuning->dropped);
    yyjson_mut_val *list = yyjson_mut_obj_add_arr(json.doc, json.root, "kernels");
    for (const struct finding *found = tuning->findings;
         found < tuning->findings + tuning->finding_count; found++) {
        yyjson_mut_val *item = yyjson_mut_arr_add_obj(json.doc, list);
        yyjson_mut_obj_add_str(json.doc, item, "kernel", profile_topic_name(found->subject.topic));
        yyjson_mut_obj_add_uint(json.doc, item, "inputs", found->subject.inputs);
        yyjson_mut_obj_add_uint(json.doc, item, "outputs", found->subject.outputs);
        yyjson_mut_obj_add_uint(json.doc, item, "width", found->width);
        yyjson_mut_obj_add_real(json.doc, item, "seconds_before", found->seconds_before);
        yyjson_mut_obj_add_real(json.doc, item, "seconds", found->seconds);
    }
    report_end(&json);
}

static bool tune_and_report(struct runner *runner, const struct settings *settings,
                            struct error *error)
{
    static struct tuning tuning;
    char folder[SETTING_TEXT_MAX + 1];
    snprintf(folder, sizeof folder, "%s/", settings->state_dir);
    if (*runner->no_gpu.text)
        return FAIL(error, "there is no GPU to tune: %s", runner->no_gpu.text);
    log_line("tuning %s for about %u s", runner->executor->device, settings->tune_seconds);
    if (!files_make_folders(folder, error) ||
        !care_start(&runner->care, runner->executor, settings, error) ||
        !tune(&tuning, runner, settings->tune_seconds, error))
        return false;
    if (settings->json)
        print_json(runner, &tuning);
    else
        print_table(&tuning);
    return true;
}

static bool run(const struct settings *settings, struct error *error)
{
    return runner_with(settings, tune_and_report, error);
}

const struct command tune_command = {
    .name = "tune",
    .summary = "measure this GPU with a model, and store its profile",
    .operand = OPERAND_MODEL,
    .groups = SETTINGS_DEVICE | SETTINGS_TUNE | SETTINGS_REPORT,
    .check = check,
    .run = run,
};

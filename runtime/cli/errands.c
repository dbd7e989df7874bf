#include "runtime/cli/errands.h"

#include "board/sensors.h"
#include "runtime/cli/changes.h"
#include "runtime/cli/command.h"
#include "runtime/cli/hush.h"
#include "runtime/cli/machine.h"

#include <stdio.h>
#include <stdlib.h>

enum { USUAL_LINES = 20 };

static bool print_entries(const struct errand_call *call, unsigned kinds, const char *otherwise,
                          struct error *error)
{
    char *end;
    unsigned long count = strtoul(call->argument, &end, 10);
    if (*end || (*call->argument && (count < 1 || count > RECORDER_ENTRIES)))
        return FAIL(error, "give a number of lines from 1 to %d, or none", RECORDER_ENTRIES);
    if (!recorder_print(call->recorder, kinds, count ? (uint32_t)count : USUAL_LINES))
        puts(otherwise);
    return true;
}

static bool print_log(const struct errand_call *call, struct error *error)
{
    return print_entries(call, ~0U, "the log is empty", error);
}

static bool print_faults(const struct errand_call *call, struct error *error)
{
    unsigned kinds = 1U << ENTRY_FAULT | 1U << ENTRY_KERNEL | 1U << ENTRY_DUMP;
    return print_entries(call, kinds, "no fault is on record", error);
}

static void print_line(const char *line)
{
    puts(line);
}

static bool print_memory(const struct errand_call *call, struct error *error)
{
    machine_print_memory(call->settings, call->status->engine_pid);
    if (!call->plan)
        return FAIL(error, "no model has been loaded, so there is no memory plan");
    puts("plan");
    plan_describe(call->plan, print_line);
    return true;
}

static bool print_sensors(const struct errand_call *call, struct error *error)
{
    static const char *const labels[][2] = {
        [SENSOR_CELSIUS] = {"temperature", "C"},
        [SENSOR_MEGAHERTZ] = {"clock", "MHz"},
        [SENSOR_MILLIVOLTS] = {"voltage", "mV"},
        [SENSOR_WATTS] = {"power", "W"},
    };
    if (call->device->pci_vendor != PCI_VENDOR_AMD)
        return FAIL(error, "only an AMD GPU has sensors to read, and none has been used");
    struct card card;
    struct sensors sensors;
    if (!card_find(&card, call->settings->system_root, PCI_VENDOR_AMD, call->device->pci_device,
                   error) ||
        !sensors_find(&sensors, &card, error))
        return false;
    for (enum sensor sensor = 0; sensor < COUNT_OF(labels); sensor++) {
        double value;
        if (sensors_read(&sensors, sensor, &value, error))
            printf("%-12s %.0f %s\n", labels[sensor][0], value, labels[sensor][1]);
        else
            printf("%-12s unknown: %s\n", labels[sensor][0], error->text);
    }
    return true;
}

static bool run_command(const struct command *command, const struct errand_call *call,
                        struct error *error)
{
    return (!command->check || command->check(call->settings, error)) &&
           command->run(call->settings, error);
}

static bool run_selftest(const struct errand_call *call, struct error *error)
{
    return run_command(&selftest_command, call, error);
}

static bool run_bench(const struct errand_call *call, struct error *error)
{
    return run_command(&bench_command, call, error);
}

static bool run_tune(const struct errand_call *call, struct error *error)
{
    return run_command(&tune_command, call, error);
}

static void print_section(const struct errand_call *call, const char *title,
                          bool (*print)(const struct errand_call *call, struct error *error))
{
    struct error error;
    printf("\n== %s\n", title);
    if (!print(call, &error))
        puts(error.text);
}

// The sensors come last, since reading them can hang with the GPU.
static bool print_report(const struct errand_call *call, struct error *error)
{
    (void)error;
    const struct status *status = call->status;
    printf("== Trivet " VERSION "\nhealth    %s, after %u recoveries\n",
           health_name(status->health), status->recoveries);
    printf("device    %s\n", *status->offer.device ? status->offer.device : "none");
    if (call->device->is_gpu)
        printf("PCI ID    %04x:%04x\n", call->device->pci_vendor, call->device->pci_device);
    machine_describe(call->settings);
    print_section(call, "Settings", changes_show);
    print_section(call, "Memory", print_memory);
    puts("\n== Tuned profiles");
    machine_print_profiles(call->settings);
    struct errand_call longer = *call;
    longer.argument = "100";
    print_section(&longer, "Faults", print_faults);
    print_section(&longer, "Log", print_log);
    print_section(call, "Sensors", print_sensors);
    return true;
}

const struct errand errands[ERRAND_COUNT] = {
    [ERRAND_LOG] = {print_log},
    [ERRAND_FAULTS] = {print_faults},
    [ERRAND_MEMORY] = {print_memory},
    [ERRAND_SENSORS] = {print_sensors},
    [ERRAND_REPORT] = {print_report},
    [ERRAND_CONFIG_SHOW] = {changes_show},
    [ERRAND_CONFIG_SET] = {changes_set, .changes_settings = true},
    [ERRAND_CONFIG_ROLL_BACK] = {changes_roll_back, .changes_settings = true},
    [ERRAND_CONFIG_STORE] = {changes_store, .is_unseen = true},
    [ERRAND_MODEL_LIST] = {changes_list_models},
    [ERRAND_MODEL_SWITCH] = {changes_switch_model, .changes_settings = true},
    [ERRAND_HUSH] = {hush_kernel, .is_unseen = true},
    [ERRAND_SELFTEST] = {run_selftest, .needs_device = true},
    [ERRAND_BENCH] = {run_bench, .needs_device = true},
    [ERRAND_TUNE] = {run_tune, .needs_device = true},
};

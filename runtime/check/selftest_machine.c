// The self-test's lines about the machine around the model.
#include "board/needs.h"
#include "board/sensors.h"
#include "board/sysfs.h"
#include "kernels/gpu/executor.h"
#include "runtime/check/selftest.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static bool is_amd(const struct selftest *test)
{
    return test->runner->executor->pci_vendor == PCI_VENDOR_AMD;
}

static bool find_card(const struct selftest *test, struct card *card, struct error *error)
{
    const struct runner *runner = test->runner;
    return card_find(card, runner->settings->system_root, runner->executor->pci_vendor,
                     runner->executor->pci_device, error);
}

void selftest_device(const struct selftest *test)
{
    struct executor *executor = test->runner->executor;
    if (*test->runner->no_gpu.text) {
        selftest_say(test, VERDICT_WARN, "device", "%s; no GPU: %s", executor->device,
                     test->runner->no_gpu.text);
    } else if (!executor->methods->probe) {
        selftest_say(test, VERDICT_PASS, "device", "%s", executor->device);
    } else {
        const struct gpu_features *features = &gpu_executor_of(executor)->method.features;
        selftest_say(test, features->software ? VERDICT_WARN : VERDICT_PASS, "device",
                     "%s, PCI %04x:%04x, driver %s%s", executor->device, features->pci_vendor,
                     features->pci_device, features->driver,
                     features->software ? "; it runs on the CPU, where --device cpu is faster"
                                        : "");
    }
}

void selftest_linux(const struct selftest *test)
{
    char release[128];
    struct card card;
    struct error unmet[NEEDS_MAX];
    uint32_t count = !sysfs_read(test->runner->settings->system_root, "proc/sys/kernel/osrelease",
                                 release, sizeof release, unmet);
    if (!count) {
        release[strcspn(release, "\n")] = '\0';
        if (is_amd(test))
            count = find_card(test, &card, unmet) ? needs_unmet(&card, release, unmet) : 1;
    }
    for (uint32_t i = 0; i < count; i++)
        selftest_say(test, VERDICT_WARN, "linux", "%s", unmet[i].text);
    if (!count)
        selftest_say(test, VERDICT_PASS, "linux", "%s, %s", release,
                     is_amd(test) ? "set up as this GPU needs"
                                  : "of which this device needs nothing");
}

void selftest_sensors(const struct selftest *test)
{
    struct card card;
    struct sensors sensors;
    struct error error = {"only an AMD GPU's are read"};
    double values[SENSOR_WATTS + 1];
    if (!is_amd(test) && !test->thorough)
        return;
    bool read =
        is_amd(test) && find_card(test, &card, &error) && sensors_find(&sensors, &card, &error);
    enum sensor sensor = SENSOR_CELSIUS;
    while (read && sensor < COUNT_OF(values) &&
           sensors_read(&sensors, sensor, &values[sensor], &error))
        sensor++;
    double limit = test->runner->care.pacer.celsius_limit;
    if (sensor == SENSOR_CELSIUS)
        selftest_say(test, VERDICT_WARN, "sensors", "%s, so work will not slow in the heat",
                     error.text);
    else if (values[SENSOR_CELSIUS] >= limit)
        selftest_say(test, VERDICT_WARN, "sensors", "%.0f C, and the limit is %.0f; check the fans",
                     values[SENSOR_CELSIUS], limit);
    else if (sensor < COUNT_OF(values))
        selftest_say(test, VERDICT_WARN, "sensors", "%.0f C, but %s; only the heat is acted on",
                     values[SENSOR_CELSIUS], error.text);
    else
        selftest_say(test, VERDICT_PASS, "sensors", "%.0f C, %.0f MHz, %.0f mV, %.0f W",
                     values[SENSOR_CELSIUS], values[SENSOR_MEGAHERTZ], values[SENSOR_MILLIVOLTS],
                     values[SENSOR_WATTS]);
}

// The device is never opened here: that would arm it.
void selftest_watchdog(const struct selftest *test)
{
    const struct settings *settings = test->runner->settings;
    const char *path = settings->watchdog;
    struct stat status;
    if (!*path) {
        if (is_amd(test) || test->thorough)
            selftest_say(test, VERDICT_WARN, "watchdog",
                         "none is fed, so a frozen machine stays so; set --watchdog /dev/watchdog");
        return;
    }
    if (stat(path, &status) != 0) {
        selftest_say(test, VERDICT_WARN, "watchdog",
                     "%.200s: %s; load sp5100_tco, and look for its switch in the BIOS", path,
                     strerror(errno));
        return;
    }
    // /dev/watchdog is another name for /dev/watchdog0.
    const char *last = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    char folder[SETTING_TEXT_MAX + 96], identity[64];
    snprintf(folder, sizeof folder, "%s/sys/class/watchdog/%.64s", settings->system_root,
             strcmp(last, "watchdog") ? last : "watchdog0");
    int64_t seconds;
    struct error error;
    if (sysfs_read(folder, "identity", identity, sizeof identity, &error) &&
        sysfs_read_number(folder, "timeout", &seconds, &error))
        selftest_say(test, VERDICT_PASS, "watchdog", "%.*s, after %d s",
                     (int)strcspn(identity, "\n"), identity, (int)seconds);
    else
        selftest_say(test, VERDICT_WARN, "watchdog", "%.200s may be none: %s; check --watchdog",
                     path, error.text);
}

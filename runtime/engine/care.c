#include "runtime/engine/care.h"

#include "board/clocks.h"
#include "board/extra_units.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"

#include <unistd.h>

bool care_start(struct care *care, const struct executor *executor, const struct settings *settings,
                struct error *error)
{
    bool raised = settings->extra_cus || settings->clocks > CLOCKS_COOL;
    if (executor->pci_vendor != PCI_VENDOR_AMD) {
        if (settings->extra_cus || settings->clocks != CLOCKS_UNTOUCHED)
            log_line("--clocks and --extra-cus do nothing on %s", executor->device);
        return true;
    }
    struct card card;
    if (!card_find(&card, settings->system_root, executor->pci_vendor, executor->pci_device, error))
        return false;
    care->pacer.celsius_limit =
        settings->heat_limit ? settings->heat_limit : card.board->celsius_limit;
    double celsius;
    care->paced = sensors_find(&care->pacer.sensors, &card, error);
    if (care->paced && sensors_read(&care->pacer.sensors, SENSOR_CELSIUS, &celsius, error))
        log_line("the GPU is at %.0f C; work slows above %.0f", celsius, care->pacer.celsius_limit);
    else if (raised)
        return FAIL_IN(error, "faster clocks and extra units need a working thermometer");
    else
        log_line("%s; work will not slow when the GPU is hot", error->text);
    return clocks_set(&card, settings->clocks, error) &&
           (!settings->extra_cus || extra_units_enable(&card, error));
}

void care_rest(struct care *care, double started)
{
    if (!care->paced)
        return;
    double now = clock_seconds(), rest = pacer_rest(&care->pacer, now, now - started);
    if (rest > 0)
        usleep((useconds_t)(rest * 1e6));
}

#include "board/pacer.h"

#include "runtime/base/log.h"
#include "runtime/base/pulse.h"

// A reading is a message to the board's firmware, and frequent ones unsettle a BC-250.
#define SECONDS_BETWEEN_READINGS 1.0
#define SHARE_PER_DEGREE 0.02 // at each reading
#define SHARE_MAX 0.9
#define REST_SECONDS_MAX 1.0 // so that a hot engine is never taken for a hung one

static void take_reading(struct pacer *pacer)
{
    double celsius;
    struct error error;
    bool was_blind = pacer->blind;
    pacer->blind = !sensors_read(&pacer->sensors, SENSOR_CELSIUS, &celsius, &error);
    if (pacer->blind) {
        if (!was_blind)
            log_line("%s; keeping the present pace", error.text);
        return;
    }
    pulse->celsius = (unsigned)celsius;
    double share = pacer->rest_share + (celsius - pacer->celsius_limit) * SHARE_PER_DEGREE;
    share = GREATER(0, LESSER(share, SHARE_MAX));
    if (share > 0 && pacer->rest_share == 0)
        log_line("the GPU is at %.0f C, over its limit of %.0f: slowing down; check the cooling",
                 celsius, pacer->celsius_limit);
    pacer->rest_share = share;
}

double pacer_rest(struct pacer *pacer, double now, double worked)
{
    if (now - pacer->read_at >= SECONDS_BETWEEN_READINGS) {
        pacer->read_at = now;
        take_reading(pacer);
    }
    return LESSER(worked * pacer->rest_share / (1 - pacer->rest_share), REST_SECONDS_MAX);
}

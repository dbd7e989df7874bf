// Holds a GPU near its temperature limit by resting between steps. It needs no privileges and
// changes no result.
#pragma once

#include "board/sensors.h"

// Set the first two fields; the rest start at zero.
struct pacer {
    struct sensors sensors;
    double celsius_limit;
    double rest_share; // of all time
    double read_at;
    bool blind; // the last reading failed
};

// The seconds to rest after `worked` seconds of work that ended at `now`.
double pacer_rest(struct pacer *pacer, double now, double worked);

// The GPU's own sensors, from amdgpu's hwmon folder.
#pragma once

#include "board/board.h"

enum sensor { SENSOR_CELSIUS, SENSOR_MEGAHERTZ, SENSOR_MILLIVOLTS, SENSOR_WATTS };

struct sensors {
    char folder[320];
};

bool sensors_find(struct sensors *sensors, const struct card *card, struct error *error);

// Fails on a value that no working chip gives: a BC-250 with eight CPU cores reports nonsense.
bool sensors_read(const struct sensors *sensors, enum sensor sensor, double *value,
                  struct error *error);

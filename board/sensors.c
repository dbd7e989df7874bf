#include "board/sensors.h"

#include "board/sysfs.h"

#include <glob.h>
#include <stdio.h>

static const struct channel {
    const char *file, *unit;
    double steps; // of the file in one unit
    double least, most;
} channels[] = {
    [SENSOR_CELSIUS] = {"temp1_input", "C", 1e3, 1, 125},
    [SENSOR_MEGAHERTZ] = {"freq1_input", "MHz", 1e6, 0, 3500},
    [SENSOR_MILLIVOLTS] = {"in0_input", "mV", 1, 500, 1550},
    [SENSOR_WATTS] = {"power1_average", "W", 1e6, 1, 600},
};

bool sensors_find(struct sensors *sensors, const struct card *card, struct error *error)
{
    snprintf(sensors->folder, sizeof sensors->folder, "%s/hwmon/hwmon*", card->folder);
    glob_t found;
    if (glob(sensors->folder, 0, NULL, &found) != 0)
        return FAIL(error, "%s has no sensors", card->folder);
    snprintf(sensors->folder, sizeof sensors->folder, "%s", found.gl_pathv[0]);
    globfree(&found);
    return true;
}

bool sensors_read(const struct sensors *sensors, enum sensor sensor, double *value,
                  struct error *error)
{
    const struct channel *channel = &channels[sensor];
    int64_t steps;
    if (!sysfs_read_number(sensors->folder, channel->file, &steps, error))
        return false;
    *value = (double)steps / channel->steps;
    if (*value < channel->least || *value > channel->most)
        return FAIL(error, "the sensor %s reads %.0f %s, outside %.0f to %.0f", channel->file,
                    *value, channel->unit, channel->least, channel->most);
    return true;
}

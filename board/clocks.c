#include "board/clocks.h"

#include "board/sysfs.h"

#include <stdio.h>

enum { LOWEST_MEGAHERTZ = 1000 };

// docs/boards.md says where each pair comes from.
static const struct point {
    unsigned megahertz, millivolts;
} points[] = {
    [CLOCKS_STOCK] = {1500, 925}, // held only until the firmware takes the voltage back
    [CLOCKS_COOL] = {1175, 850},
    [CLOCKS_FAST] = {1700, 925},
    [CLOCKS_FASTEST] = {2000, 1000},
};

static bool commit(const struct card *card, const char *command, struct error *error)
{
    return sysfs_write(card->folder, "pp_od_clk_voltage", command, error) &&
           sysfs_write(card->folder, "pp_od_clk_voltage", "c\n", error);
}

static bool commit_point(const struct card *card, unsigned megahertz, unsigned millivolts,
                         struct error *error)
{
    char command[32];
    snprintf(command, sizeof command, "vc 0 %u %u\n", megahertz, millivolts);
    return commit(card, command, error);
}

bool clocks_set(const struct card *card, enum clocks clocks, struct error *error)
{
    if (clocks == CLOCKS_UNTOUCHED)
        return true;
    if (!card->board->has_set_clocks)
        return FAIL(error, "--clocks is for the BC-250; this GPU's firmware sets its own");

    // A commit moves the clock, then the voltage. Changing the voltage at the lowest clock is safe
    // from any state, and trusts no sensor to tell which state that is.
    const struct point *point = &points[clocks];
    if (!commit_point(card, LOWEST_MEGAHERTZ, point->millivolts, error) ||
        !(clocks == CLOCKS_STOCK ? commit(card, "r\n", error)
                                 : commit_point(card, point->megahertz, point->millivolts, error)))
        return FAIL_IN(error, "--clocks needs root and amdgpu's overdrive file");
    return true;
}

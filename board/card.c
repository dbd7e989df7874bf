// Finds a GPU in sysfs and works out how much memory it has to give.
#include "board/board.h"
#include "board/sysfs.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Left in RAM for our other processes, the driver and the loading window. Over-commitment does not
// fail at allocation: it hangs the board.
#define RAM_RESERVE GIB
// Left in the carve-out for the driver's page tables, shaders and command buffers.
#define CARVE_OUT_RESERVE (128 * MIB)

static bool has_id(const char *folder, uint16_t vendor, uint16_t device)
{
    int64_t found_vendor, found_device;
    struct error ignored;
    return sysfs_read_number(folder, "vendor", &found_vendor, &ignored) &&
           sysfs_read_number(folder, "device", &found_device, &ignored) && found_vendor == vendor &&
           found_device == device;
}

bool card_find(struct card *card, const char *root, uint16_t vendor, uint16_t device,
               struct error *error)
{
    char pattern[sizeof card->folder];
    snprintf(pattern, sizeof pattern, "%s/sys/bus/pci/drivers/amdgpu/*:*", root);
    *card = (struct card){.board = board_with_id(vendor, device), .root = root};
    glob_t bound;
    if (glob(pattern, 0, NULL, &bound) == 0) {
        for (size_t i = 0; i < bound.gl_pathc && !card->folder[0]; i++) {
            const char *folder = bound.gl_pathv[i];
            if (!has_id(folder, vendor, device))
                continue;
            snprintf(card->folder, sizeof card->folder, "%s", folder);
            snprintf(card->address, sizeof card->address, "%s", strrchr(folder, '/') + 1);
        }
        globfree(&bound);
    }
    if (!card->folder[0])
        return FAIL(error, "sysfs shows no GPU %04x:%04x under amdgpu; is /sys mounted?", vendor,
                    device);
    return true;
}

static int64_t meminfo_bytes(const char *meminfo, const char *label)
{
    const char *line = strstr(meminfo, label);
    return line ? strtoll(line + strlen(label), NULL, 10) * (int64_t)KIB : 0;
}

// MemAvailable leaves out the pages that an earlier engine freed into TTM's pool, and would make a
// restart look like a full machine. So count what others hold.
static bool read_unheld_ram(const struct card *card, int64_t *bytes, struct error *error)
{
    static const char *const held[] = {
        "\nActive(anon):", "\nInactive(anon):", "\nUnevictable:", "\nSUnreclaim:",
        "\nPageTables:",   "\nVmallocUsed:",    "\nHugetlb:",     "\nZswap:",
    };
    char meminfo[4096];
    if (!sysfs_read(card->root, "proc/meminfo", meminfo, sizeof meminfo, error))
        return false;
    *bytes = meminfo_bytes(meminfo, "MemTotal:");
    for (size_t i = 0; i < COUNT_OF(held); i++)
        *bytes -= meminfo_bytes(meminfo, held[i]);
    return true;
}

bool card_memory_budget(const struct card *card, bool integrated, uint64_t *bytes,
                        struct error *error)
{
    int64_t carve_out, carve_out_used, gtt, gtt_used, ram;
    if (!sysfs_read_number(card->folder, "mem_info_vram_total", &carve_out, error) ||
        !sysfs_read_number(card->folder, "mem_info_vram_used", &carve_out_used, error) ||
        !sysfs_read_number(card->folder, "mem_info_gtt_total", &gtt, error) ||
        !sysfs_read_number(card->folder, "mem_info_gtt_used", &gtt_used, error) ||
        !read_unheld_ram(card, &ram, error))
        return false;
    int64_t own = carve_out - carve_out_used - (int64_t)CARVE_OUT_RESERVE;
    int64_t shared = integrated ? LESSER(gtt, ram - (int64_t)RAM_RESERVE) - gtt_used : 0;
    // Never 0, which an executor's callers take as no limit.
    *bytes = (uint64_t)GREATER(GREATER(own, 0) + GREATER(shared, 0), 1);
    return true;
}

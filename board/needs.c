#include "board/needs.h"

#include "board/sysfs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VERSION(major, minor, patch) (((major) * 1000ULL + (minor)) * 1000 + (patch))

static const struct {
    const char *board;
    uint64_t first, last;
    const char *remedy;
} bad_kernels[] = {
    {"bc250", VERSION(6, 15, 0), VERSION(6, 15, 6), "6.18.9 or later"},
    {"bc250", VERSION(6, 17, 8), VERSION(6, 17, 10), "6.18.9 or later"},
    {"strix-halo", 0, VERSION(6, 18, 3), "6.18.4 or later"},
};

static bool check_version(const struct card *card, const char *release, struct error *error)
{
    uint64_t version = 0;
    char *at = (char *)release;
    for (int part = 0; part < 3; part++) {
        uint64_t number = part == 0 || *at == '.' ? strtoull(at + (part > 0), &at, 10) : 0;
        version = version * 1000 + LESSER(number, 999);
    }
    for (size_t i = 0; i < COUNT_OF(bad_kernels); i++)
        if (strcmp(bad_kernels[i].board, card->board->name) == 0 &&
            version >= bad_kernels[i].first && version <= bad_kernels[i].last)
            return FAIL(error, "Linux %s is reported to fail on the %s; boot %s", release,
                        card->board->title, bad_kernels[i].remedy);
    return true;
}

static bool check_recovery(const struct card *card, struct error *error)
{
    int64_t recovery;
    if (!card->board->reset_hangs)
        return true;
    if (!sysfs_read_number(card->root, "sys/module/amdgpu/parameters/gpu_recovery", &recovery,
                           error))
        return FAIL_IN(error, "amdgpu.gpu_recovery should be 0");
    return recovery == 0 ||
           FAIL(error,
                "amdgpu.gpu_recovery is %d, and a GPU reset hangs this board; boot with "
                "amdgpu.gpu_recovery=0",
                (int)recovery);
}

static bool check_iommu(const struct card *card, struct error *error)
{
    char group[sizeof card->folder + 16];
    snprintf(group, sizeof group, "%s/iommu_group", card->folder);
    return !card->board->iommu_crashes || access(group, F_OK) != 0 ||
           FAIL(error, "the IOMMU is on, and crashes this board; boot with amd_iommu=off");
}

// Linux's default is half of RAM.
static bool check_share(const struct card *card, struct error *error)
{
    char meminfo[64];
    int64_t gtt;
    if (!card->board->is_apu)
        return true;
    if (!sysfs_read(card->root, "proc/meminfo", meminfo, sizeof meminfo, error) ||
        !sysfs_read_number(card->folder, "mem_info_gtt_total", &gtt, error))
        return false;
    uint64_t ram = strtoull(meminfo + strcspn(meminfo, " "), NULL, 10) * KIB; // MemTotal is first
    return (uint64_t)gtt > ram / 4 * 3 ||
           FAIL(error,
                "the GPU may use only %.1f of %.1f GiB of RAM; boot with ttm.pages_limit=%llu",
                (double)gtt / GIB, (double)ram / GIB, (unsigned long long)(ram / (4 * KIB)));
}

uint32_t needs_unmet(const struct card *card, const char *release, struct error unmet[NEEDS_MAX])
{
    uint32_t count = !check_version(card, release, unmet);
    count += !check_recovery(card, &unmet[count]);
    count += !check_iommu(card, &unmet[count]);
    count += !check_share(card, &unmet[count]);
    return count;
}

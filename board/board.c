#include "board/board.h"

#include <stdio.h>
#include <string.h>

const struct board boards[] = {
    {
        .name = "bc250",
        .title = "AMD BC-250",
        .pci_devices = {0x13fe},
        .typical_memory = 13 * GIB,
        .gigabytes_per_second = 448,
        .iommu_crashes = true,
        .is_apu = true,
        .celsius_limit = 85, // crashes are reported above 90
        .has_set_clocks = true,
        .has_extra_units = true,
        .reset_hangs = true,
    },
    {
        // Navi 10. Navi 12 and 14 have integer dot products, which `generic` uses.
        .name = "rdna1",
        .title = "AMD Radeon RX 5600 or 5700",
        .pci_devices = {0x7310, 0x7312, 0x7318, 0x7319, 0x731a, 0x731b, 0x731e, 0x731f},
        .typical_memory = 7680 * MIB,
        .gigabytes_per_second = 288,
        .celsius_limit = 90,
    },
    {
        .name = "strix-halo",
        .title = "AMD Strix Halo",
        .pci_devices = {0x1586},
        .typical_memory = 120 * GIB,
        .gigabytes_per_second = 256,
        .is_apu = true,
        .celsius_limit = 95, // firmware holds a healthy one near 87
    },
    {
        .name = "strix-point",
        .title = "AMD Strix Point",
        .pci_devices = {0x150e},
        .typical_memory = 26 * GIB,
        .gigabytes_per_second = 90,
        .is_apu = true,
        .celsius_limit = 95,
    },
    {.name = "generic", .title = "any Vulkan device", .celsius_limit = 95},
};

const size_t board_count = COUNT_OF(boards);

const struct board *board_named(const char *name, struct error *error)
{
    char known[128] = "";
    for (size_t i = 0; i < board_count; i++) {
        if (strcmp(boards[i].name, name) == 0)
            return &boards[i];
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", boards[i].name);
    }
    error_set(error, "there is no board '%s'; choose from %s", name, known);
    return NULL;
}

const struct board *board_with_id(uint16_t vendor, uint16_t device)
{
    for (size_t i = 0; vendor == PCI_VENDOR_AMD && i < board_count; i++)
        for (const uint16_t *id = boards[i].pci_devices; *id; id++)
            if (*id == device)
                return &boards[i];
    return &boards[board_count - 1];
}

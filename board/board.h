// The boards that we know, and the kernel's files for the one in this machine.
#pragma once

#include "runtime/base/error.h"

enum { PCI_VENDOR_AMD = 0x1002 };

struct board {
    const char *name; // for --board, and the key of its profile
    const char *title;
    uint16_t pci_devices[16];      // AMD's; a zero ends them
    uint64_t typical_memory;       // for `plan --board`; 0 where no size is typical
    uint32_t celsius_limit;        // above which work is paced, unless the owner sets another
    uint32_t gigabytes_per_second; // of its slowest memory, nominal; 0 if unknown
    bool is_apu, iommu_crashes;
    bool has_set_clocks, has_extra_units;
    bool reset_hangs; // a GPU reset hangs the machine, so only a reboot cures a hung GPU
};

// The last is `generic`.
extern const struct board boards[];
extern const size_t board_count;

// NULL for an unknown name; the error then lists the known ones.
const struct board *board_named(const char *name, struct error *error);

// An unknown ID gives `generic`.
const struct board *board_with_id(uint16_t vendor, uint16_t device);

// A GPU as sysfs shows it. Reading its files can sleep for ever once it has hung, so the watch
// process never has one.
struct card {
    const struct board *board;
    const char *root; // stands before /sys and /proc: "", but for tests
    char address[16]; // on the PCI bus
    char folder[256];
};

// The first card with this ID that amdgpu drives.
bool card_find(struct card *card, const char *root, uint16_t vendor, uint16_t device,
               struct error *error);

// The bytes that the GPU can still take. One that is `integrated` may use RAM beside its carve-out.
bool card_memory_budget(const struct card *card, bool integrated, uint64_t *bytes,
                        struct error *error);

// The flight recorder: a ring of short lines, in memory and in a file of fixed size that survives a
// power cut. It holds no prompt and no answer. docs/recovery.md describes the file.
#pragma once

#include "runtime/base/arena.h"
#include "runtime/base/error.h"
#include "runtime/base/limits.h"

enum entry_kind {
    ENTRY_EVENT,
    ENTRY_FAULT,
    ENTRY_VITALS, // timings and temperature
    ENTRY_KERNEL, // one of the kernel's lines about the GPU
    ENTRY_DUMP,   // a line from the head of the GPU's core dump
    ENTRY_KIND_COUNT,
};

enum run_state { RUN_LIVE, RUN_STOPPED, RUN_REBOOTED };

// What the next start must know. Every entry has it, so the newest that is whole tells.
struct mark {
    uint64_t boot;             // a hash of the kernel's boot ID
    uint8_t state;             // enum run_state
    uint8_t failed_boots;      // in a row, before this one
    uint8_t failed_boots_next; // the same for the next boot, should this one end now
    uint8_t unused[5];
};

struct entry {
    uint64_t checksum; // of all that follows
    uint64_t number;   // from 1; it fixes the entry's place in the ring
    int64_t time;      // seconds of the calendar
    struct mark mark;
    uint8_t kind;
    char text[215];
};

struct recorder {
    struct entry *ring;   // [RECORDER_ENTRIES]
    uint64_t last, saved; // numbers: the newest entry, and the newest in the file
    struct mark mark;
    int file; // or -1
};

// Reads what the folder holds, and leaves the newest entry's mark. The recorder works whatever
// happens: on false, `warning` says what was lost or why it lives in memory alone.
bool recorder_open(struct recorder *recorder, struct arena *arena, const char *folder,
                   struct error *warning);

// Only to memory. A long text takes several entries.
void recorder_add(struct recorder *recorder, enum entry_kind kind, const char *text);

// Writes the entries after `saved` through to the disk, so it may block. Sets errno on failure.
bool recorder_save(const struct recorder *recorder);

// Prints the last `count` entries of the kinds whose bits are set, oldest first; returns how many.
uint32_t recorder_print(const struct recorder *recorder, unsigned kinds, uint32_t count);

// Every option of every command. One row of the table in settings.c yields a setting's flag, its
// INI key, its default, its range check and its line of help.
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/limits.h"

// A command takes the settings of some of these groups.
enum settings_group {
    SETTINGS_ADDRESS = 1 << 0, // where the service is
    SETTINGS_SERVICE = 1 << 1,
    SETTINGS_DEVICE = 1 << 2,
    SETTINGS_MEMORY = 1 << 3,
    SETTINGS_REPORT = 1 << 4,
    SETTINGS_BENCH = 1 << 5,
    SETTINGS_SCORE = 1 << 6,
    SETTINGS_ASK = 1 << 7,
    SETTINGS_TUNE = 1 << 8,
    SETTINGS_TCP = 1 << 9,
    SETTINGS_LINE = 1 << 10, // a serial one
    SETTINGS_CTL = 1 << 11,
    SETTINGS_SELFTEST = 1 << 12,
};

enum device { DEVICE_AUTO, DEVICE_GPU, DEVICE_CPU, DEVICE_REFERENCE };
enum gpu_feature { GPU_FEATURE_DOT = 1 << 0, GPU_FEATURE_MATRIX = 1 << 1 };

struct number_list {
    uint32_t count;
    uint32_t values[SETTING_LIST_MAX];
};

// HOST:PORT, with an IPv6 address in brackets. Both are empty if none was given.
struct address {
    char host[256], port[8];
};

// Text that was not given is empty.
struct settings {
    char config[SETTING_TEXT_MAX];
    char model_hash[SETTING_TEXT_MAX];
    char model[SETTING_TEXT_MAX], model_dir[SETTING_TEXT_MAX];

    char socket[SETTING_TEXT_MAX]; // never empty
    struct address listen;
    char key_file[SETTING_TEXT_MAX];
    uint32_t max_tokens; // the longest answer; 0 for no limit but the context

    char serial[SETTING_TEXT_MAX], watchdog[SETTING_TEXT_MAX];
    uint32_t baud;
    char system_root[SETTING_TEXT_MAX]; // stands before /proc, /sys and /dev/kmsg
    uint32_t silence, drain;            // seconds
    uint32_t reboot, cpu_fallback;      // 0 or 1

    uint32_t device;      // enum device
    uint32_t gpu_without; // enum gpu_feature
    uint32_t threads;     // 0 for one on each core
    char board[SETTING_TEXT_MAX], state_dir[SETTING_TEXT_MAX];

    uint32_t clocks;     // enum clocks, in board/clocks.h
    uint32_t extra_cus;  // 0 or 1
    uint32_t heat_limit; // degrees Celsius; 0 for the board's own

    uint32_t slots;
    uint32_t context; // 0 for the largest that fits

    bool json, help;
    uint32_t tune_seconds;

    struct {
        struct number_list prefill, batch, depth;
        uint32_t tokens, repeats;
    } bench;

    struct {
        char text[SETTING_TEXT_MAX], ids[SETTING_TEXT_MAX], logits[SETTING_TEXT_MAX];
        uint32_t batch, window;
    } score;

    struct {
        char system[SETTING_TEXT_MAX];
        bool think;
    } ask;

    struct {
        char serial[SETTING_TEXT_MAX]; // not the service's, which a shared file may name
    } ctl;

    uint64_t flagged;                // a bit for each row of the table that the command line set
    char changes[CHANGES_BYTES_MAX]; // the console's: runtime/cli/changes.h
    bool changes_are_new;            // to be stored once they have been seen to work

    // The arguments that are not options.
    uint32_t word_count;
    char **words;
};

// Defaults, then the file that --config names, then the flags. Reorders `arguments`, which leaves
// out the program's and the command's names.
bool settings_read(struct settings *settings, unsigned groups, int count, char **arguments,
                   struct error *error);

void settings_print_help(unsigned groups);

// The rest are for the settings that may stand in a file.

// The table's own spelling of a name, or NULL.
const char *settings_name(const char *name, size_t length);

// These two take a name that exists.
bool settings_set(struct settings *settings, const char *name, const char *value,
                  struct error *error);
bool settings_is_flagged(const struct settings *settings, const char *name);

// Returns each one's name in turn, and then NULL. `*at` starts as 0.
const char *settings_next(const struct settings *settings, size_t *at,
                          char value[static SETTING_TEXT_MAX]);

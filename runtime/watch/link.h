// What watch hands to its children, and what they tell it.
//
// Each child is a fork of watch, with a SOCK_SEQPACKET link to it. It calls link_ready once it has
// loaded, or returns false from its main function, whose error watch then reports. Watch ends a
// ready child by closing its link, so that the engine stops between steps, with the GPU idle.
#pragma once

#include "runtime/base/settings.h"
#include "runtime/engine/plan.h"
#include "runtime/engine/proof.h"

enum health {
    HEALTH_LOADING,
    HEALTH_OK,
    HEALTH_RECOVERING,
    HEALTH_DEGRADED,
    HEALTH_FAILED,
    HEALTH_STOPPING,
};

// "loading", "ok" and so on.
const char *health_name(enum health health);

// With any but the first, the front takes no new request, and ends once it has none.
enum ending {
    ENDING_NONE,
    ENDING_DRAIN,  // those that it has may finish
    ENDING_STOP,   // they get an error
    ENDING_REBOOT, // the same, with other words
};

// What an engine offers. Zero until the first is ready.
struct offer {
    uint32_t slots;
    uint32_t context; // the most tokens in one request: prompt and answer together
    char device[128];
};

// The descriptor that comes with a status. Each replaces any earlier one of its kind.
enum cargo {
    CARGO_NONE,
    CARGO_CHANNEL, // between front and engine: runtime/engine/protocol.h
    CARGO_SERIAL,  // the tty that link_ask_serial asked for; non-blocking, its modes untouched
};

struct status {
    enum health health;
    enum ending ending;
    enum cargo cargo;
    int engine_pid; // 0 between engines
    uint32_t recoveries;
    struct offer offer;
    struct error fault; // the latest end of an engine, or of settings on trial; else empty
};

// All sockets are non-blocking.
struct front_handover {
    int link;
    int unix_listener;
    int control_listener;        // --socket with ".ctl" after it; only for the service's own user
    int tcp_listener;            // -1 without --listen
    char key[KEY_BYTES_MAX + 1]; // that TCP clients must show; never empty with a TCP listener
    struct error lack;           // why it is not to open the model; else empty
    bool outlasts_model;         // without one it stays up, for the console
};

// Child to watch. The front has no offer: NULL.
void link_ready(int link, const struct offer *offer);

// Watch to child, after link_ready and at every change. Call it when `link` is readable: it returns
// false if nothing waits, and ends the process if watch has gone. `*descriptor` becomes the
// status's cargo, or -1.
bool link_read_status(int link, struct status *status, int *descriptor);

// All that the front can ask of watch, which has the privileges that the front lacks.
enum errand_kind {
    ERRAND_RESTART, // a new engine, from the foot of the ladder
    ERRAND_REBOOT,
    // The rest are rows of a table: runtime/watch/errand.h.
    ERRAND_LOG,
    ERRAND_FAULTS,
    ERRAND_MEMORY,
    ERRAND_SENSORS,
    ERRAND_REPORT,
    ERRAND_SELFTEST,
    ERRAND_BENCH,
    ERRAND_TUNE,
    ERRAND_CONFIG_SHOW,
    ERRAND_CONFIG_SET,
    ERRAND_CONFIG_ROLL_BACK,
    ERRAND_CONFIG_STORE, // watch's own, once changed settings have loaded
    ERRAND_HUSH,
    ERRAND_MODEL_LIST,
    ERRAND_MODEL_SWITCH,
    ERRAND_COUNT,
};

// Returns a non-blocking pipe, or -1. It gives the errand's output, or a line that starts with
// "error: ", and then its end. Closing it early ends an errand at its next line. Watch never reads
// `argument`: it is for the disposable child that does the work.
int link_ask(int link, enum errand_kind kind, const char *argument);

// Asks watch to open --serial. Nothing comes while it cannot be opened, so ask again in a second.
void link_ask_serial(int link);

// The engine to watch: which device it is about to load, and what it found when it had.
struct device_facts {
    bool is_gpu;
    uint16_t pci_vendor, pci_device;
};

struct load_facts {
    struct plan plan;
    struct proof proof;
    bool on_gpu;
};

// Watch's side.
struct report {
    enum report_kind {
        REPORT_READY,
        REPORT_FAILURE,
        REPORT_BAD_FILE, // a failure that no other device, and no reboot, would mend
        REPORT_NOTE,     // a line for the log
        REPORT_KERNEL,   // a line of evidence
        REPORT_DUMP,
        REPORT_DEVICE,
        REPORT_LOADED,
        REPORT_SETTINGS, // an errand's new ones
        REPORT_ASK,
        REPORT_ASK_SERIAL,
    } kind;
    enum errand_kind errand;
    union {
        char text[SETTING_TEXT_MAX];
        struct offer offer;
        struct device_facts device;
        struct load_facts loaded;
        struct settings settings;
    };
};

// A report of one of the kinds that carry text.
void link_say(int link, enum report_kind kind, const char *text);
void link_report(int link, const struct report *report);

// `*descriptor` becomes the one that came with the report, or -1.
bool link_read_report(int link, struct report *report, int *descriptor);
bool link_write_status(int link, const struct status *status, int descriptor);

// Loads a model with every check around it. docs/selftest.md lists the lines.
#pragma once

#include "runtime/engine/proof.h"
#include "runtime/engine/runner.h"

// A FAIL means that answers would be wrong or would not come. It ends the test.
enum verdict { VERDICT_PASS, VERDICT_WARN, VERDICT_FAIL };

struct selftest_line {
    enum verdict verdict;
    const char *check;
    const char *text; // what was measured, then any remedy
};

struct selftest {
    struct runner *runner; // open, and not loaded
    const struct demand *demand;
    bool thorough; // not at a start: it takes its time, and tells of what the machine lacks too
    bool show_plan;
    void (*print)(void *context, struct selftest_line line);
    void *context;

    struct proof proof; // as for proof_run
    bool bad_file;      // the failure is one that no other device would mend
};

// On success the runner is loaded.
bool selftest_run(struct selftest *test, struct error *error);

// Opens a runner on a model of random weights, for those who have no file.
bool selftest_open_specimen(struct runner *runner, const struct settings *settings,
                            struct error *error);

const char *verdict_name(enum verdict verdict);

// For printf: the verdict's name, the check and the text.
#define SELFTEST_LINE "%s %-9s %s"

// ---- For the files that define the above ----

void selftest_say(const struct selftest *test, enum verdict verdict, const char *check,
                  const char *format, ...) PRINTF_LIKE(4);

// These only pass or warn.
void selftest_device(const struct selftest *test);
void selftest_linux(const struct selftest *test);
void selftest_sensors(const struct selftest *test);
void selftest_watchdog(const struct selftest *test);

bool selftest_answer(struct selftest *test, struct error *error);

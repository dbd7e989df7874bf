// A command is one file that defines one of these, and one row of the table in main.c.
#pragma once

#include "runtime/base/settings.h"

#define VERSION "0.1.0"

enum operand {
    OPERAND_MODEL,     // one path, in settings->model; the settings file may give it instead
    OPERAND_ANY_MODEL, // the same, or none
    OPERAND_TEXT,      // this and the rest: any number of settings->words
    OPERAND_COMMAND,
    OPERAND_TTY,
};

struct command {
    const char *name, *summary;
    enum operand operand;
    unsigned groups; // enum settings_group
    // Refuses options that do not go together: exit status 2. May be NULL.
    bool (*check)(const struct settings *settings, struct error *error);
    // On false, main prints the error, unless it is empty, and exits with status 1.
    bool (*run)(const struct settings *settings, struct error *error);
};

extern const struct command serve_command, ask_command, ctl_command, bridge_command, plan_command,
    selftest_command, tune_command, bench_command, score_command;

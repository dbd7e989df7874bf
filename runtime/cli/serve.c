#include "runtime/cli/changes.h"
#include "runtime/cli/command.h"
#include "runtime/cli/errands.h"
#include "runtime/serial/tty.h"
#include "runtime/watch/listeners.h"
#include "runtime/watch/watch.h"

static bool check(const struct settings *settings, struct error *error)
{
    return listeners_check(settings, error) && tty_check_baud(settings->baud, error);
}

static bool run(const struct settings *settings, struct error *error)
{
    struct settings changed = *settings;
    changes_restore(&changed);
    return watch_run(&changed, errands, error);
}

const struct command serve_command = {
    .name = "serve",
    .summary = "answer requests on a UNIX socket",
    .operand = OPERAND_ANY_MODEL,
    .groups = SETTINGS_ADDRESS | SETTINGS_TCP | SETTINGS_LINE | SETTINGS_SERVICE | SETTINGS_MEMORY |
              SETTINGS_DEVICE,
    .check = check,
    .run = run,
};

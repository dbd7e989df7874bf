#include "runtime/cli/command.h"
#include "runtime/cli/errands.h"
#include "runtime/watch/watch.h"

static bool check(const struct settings *settings, struct error *error)
{
    return !*settings->listen.host || *settings->key_file ||
           FAIL(error, "--listen needs --key-file: TCP is never served without a key");
}

static bool run(const struct settings *settings, struct error *error)
{
    return watch_run(settings, errands, error);
}

const struct command serve_command = {
    .name = "serve",
    .summary = "answer requests on a UNIX socket",
    .operand = OPERAND_MODEL,
    .groups = SETTINGS_ADDRESS | SETTINGS_SERVICE | SETTINGS_MEMORY | SETTINGS_DEVICE,
    .check = check,
    .run = run,
};

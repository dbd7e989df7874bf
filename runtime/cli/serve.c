#include "runtime/cli/command.h"
#include "runtime/watch/watch.h"

static bool check(const struct settings *settings, struct error *error)
{
    return !*settings->listen.host || *settings->key_file ||
           FAIL(error, "--listen needs --key-file: TCP is never served without a key");
}

const struct command serve_command = {
    .name = "serve",
    .summary = "answer requests on a UNIX socket",
    .operand = OPERAND_MODEL,
    .groups = SETTINGS_ADDRESS | SETTINGS_SERVICE | SETTINGS_MEMORY | SETTINGS_DEVICE,
    .check = check,
    .run = watch_run,
};

// The console for `trivet ctl`: a command is POSTed to /console, and its output comes as events.
#pragma once

#include "runtime/front/connection.h"
#include "runtime/front/task.h"

#define CONSOLE_ROUTE "/console"

// Zero has no commands under way.
struct console {
    struct caller {
        struct connection *connection;
        struct task task;
    } callers[COMMANDS_MAX];
};

// Starts the command that a client has just sent, or carries on the one that it has. Returns false
// if the client has no business with the console.
bool console_advance(struct console *console, struct desk *desk, struct connection *client,
                     bool may_change, double now);

bool console_serves(const struct console *console, const struct connection *client);

void console_interest(const struct console *console, struct pollfd polls[COMMANDS_MAX]);

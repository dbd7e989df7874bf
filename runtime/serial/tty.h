// A serial port: raw, 8N1, with no flow control and no modem lines.
#pragma once

#include "runtime/base/error.h"

bool tty_check_baud(uint32_t baud, struct error *error);

// Sets the modes of the port that is open at `path`, and locks it against other programs.
bool tty_set_up(int tty, const char *path, uint32_t baud, struct error *error);

// Opens it too. Returns a descriptor that never blocks, or -1.
int tty_open(const char *path, uint32_t baud, struct error *error);

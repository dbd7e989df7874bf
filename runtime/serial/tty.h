// A serial port: raw, 8N1, with no flow control and no modem lines.
#pragma once

#include "runtime/base/error.h"
#include "runtime/text/buffer.h"

bool tty_check_baud(uint32_t baud, struct error *error);

// Sets the modes of the port that is open at `path`, and locks it against other programs.
bool tty_set_up(int tty, const char *path, uint32_t baud, struct error *error);

// Opens it too. Returns a descriptor that never blocks, or -1.
int tty_open(const char *path, uint32_t baud, struct error *error);

// Reads what has come into `in`, and writes what the port will take of `out`. Each returns false
// once the port has gone, as when its adapter is unplugged.
bool tty_read(int tty, struct buffer *in);
bool tty_write(int tty, struct buffer *out);

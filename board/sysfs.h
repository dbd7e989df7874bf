// The kernel's one-value files. Nothing here allocates, so it may run while serving.
#pragma once

#include "runtime/base/error.h"

// Ends the text with a zero, and leaves out what does not fit.
bool sysfs_read(const char *folder, const char *name, char *text, size_t size, struct error *error);

// Decimal, or hexadecimal after 0x.
bool sysfs_read_number(const char *folder, const char *name, int64_t *number, struct error *error);

// One write, which the kernel takes as one command.
bool sysfs_write(const char *folder, const char *name, const char *text, struct error *error);

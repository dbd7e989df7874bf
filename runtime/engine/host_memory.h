#pragma once

#include "runtime/base/common.h"

// The bytes that this process can still take without swapping: the least of what the kernel has
// and what each control group above it allows. `root` stands before /proc and /sys: "", but for
// tests. UINT64_MAX where none of them can be read.
uint64_t host_memory_available(const char *root);

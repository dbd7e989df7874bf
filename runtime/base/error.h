// A failure is one line for the owner: the cause and, where there is one, the remedy.
#pragma once

#include "runtime/base/common.h"

struct error {
    char text[512];
};

void error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2);

// Puts "context: " before the text that a callee left.
void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2);

// `return FAIL(error, ...)`. Macros, so that the analyser sees the false.
#define FAIL(error, ...) (error_set(error, __VA_ARGS__), false)
#define FAIL_IN(error, ...) (error_prefix(error, __VA_ARGS__), false)

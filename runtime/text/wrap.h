// Makes any bytes fit for a console: lines broken between words, and no control characters.
#pragma once

#include "runtime/base/limits.h"
#include "runtime/text/buffer.h"

// Zero, but for `newline`, at the start of a line.
struct wrap {
    const char *newline;
    uint32_t column, spaces; // that are written, and that wait for the word after them
    uint32_t word_width, word_size;
    char word[4 * CONSOLE_COLUMNS];
};

// The most that one character can make it write.
enum { WRAP_BYTES_MAX = 6 * CONSOLE_COLUMNS };

// Takes whole characters while `out` has room, and returns how many bytes those were. The last
// word is held back until its end is known.
size_t wrap_add(struct wrap *wrap, struct buffer *out, struct span text);

static inline bool wrap_is_mid_line(const struct wrap *wrap)
{
    return wrap->column + wrap->word_size > 0;
}

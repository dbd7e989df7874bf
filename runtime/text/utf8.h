// Reading bytes that should be UTF-8. Each maximal ill-formed part counts as one U+FFFD, as the
// Unicode standard recommends and as Python and browsers do.
#pragma once

#include "runtime/text/buffer.h"

#define UTF8_REPLACEMENT "\xef\xbf\xbd"

struct utf8_character {
    int32_t code;
    size_t size;
    enum { UTF8_WHOLE, UTF8_ILL_FORMED, UTF8_UNFINISHED } state; // unfinished: by the text's end
};

// `text` is not empty.
struct utf8_character utf8_first(struct span text);

// Unicode's White_Space.
bool utf8_is_space(int32_t code);

// C0, DEL and C1: those that could drive a terminal.
static inline bool utf8_is_control(int32_t code)
{
    return code < ' ' || (code >= 0x7f && code < 0xa0);
}

// Appends `text` with its ill-formed parts replaced, and returns how much of it was used: all,
// unless `more_follows` and it ends inside a character.
size_t utf8_mend(struct buffer *out, struct span text, bool more_follows);

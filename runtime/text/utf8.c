#include "runtime/text/utf8.h"

#include <utf8proc.h>

// utf8proc's own decoder tells neither how long a fault is, nor whether more bytes could mend it.
struct utf8_character utf8_first(struct span text)
{
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    uint8_t lead = bytes[0];
    if (lead < 0x80)
        return (struct utf8_character){lead, 1, UTF8_WHOLE};
    if (lead < 0xc2 || lead > 0xf4)
        return (struct utf8_character){0xfffd, 1, UTF8_ILL_FORMED};
    size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    int32_t code = lead & (0x7f >> size);
    for (size_t i = 1; i < size; i++, low = 0x80, high = 0xbf) {
        if (i == text.size)
            return (struct utf8_character){0xfffd, i, UTF8_UNFINISHED};
        if (bytes[i] < low || bytes[i] > high)
            return (struct utf8_character){0xfffd, i, UTF8_ILL_FORMED};
        code = code << 6 | (bytes[i] & 0x3f);
    }
    return (struct utf8_character){code, size, UTF8_WHOLE};
}

bool utf8_is_space(int32_t code)
{
    if (code <= 0x85)
        return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

size_t utf8_mend(struct buffer *out, struct span text, bool more_follows)
{
    size_t copied = 0, at = 0;
    while (at < text.size) {
        struct utf8_character next = utf8_first(span_from(text, at));
        if (next.state == UTF8_UNFINISHED && more_follows)
            break;
        if (next.state != UTF8_WHOLE) {
            buffer_add(out, span_slice(text, copied, at));
            buffer_put(out, UTF8_REPLACEMENT);
            copied = at + next.size;
        }
        at += next.size;
    }
    buffer_add(out, span_slice(text, copied, at));
    return at;
}

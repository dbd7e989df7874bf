#include "runtime/text/wrap.h"

#include "runtime/text/utf8.h"

#include <utf8proc.h>

static void break_line(struct wrap *wrap, struct buffer *out)
{
    buffer_put(out, wrap->newline);
    wrap->column = wrap->spaces = 0;
}

static void end_word(struct wrap *wrap, struct buffer *out)
{
    if (!wrap->word_size)
        return;
    if (wrap->column + wrap->spaces + wrap->word_width > CONSOLE_COLUMNS)
        break_line(wrap, out);
    buffer_print(out, "%*s%.*s", (int)wrap->spaces, "", (int)wrap->word_size, wrap->word);
    wrap->column += wrap->spaces + wrap->word_width;
    wrap->spaces = wrap->word_width = wrap->word_size = 0;
}

static void add_to_word(struct wrap *wrap, struct buffer *out, struct span bytes, uint32_t width)
{
    if (wrap->word_width + width > CONSOLE_COLUMNS ||
        wrap->word_size + bytes.size > sizeof wrap->word)
        end_word(wrap, out);
    memcpy(wrap->word + wrap->word_size, bytes.bytes, bytes.size);
    wrap->word_size += (uint32_t)bytes.size;
    wrap->word_width += width;
}

size_t wrap_add(struct wrap *wrap, struct buffer *out, struct span text)
{
    size_t at = 0;
    while (at < text.size && out->capacity - out->size >= WRAP_BYTES_MAX) {
        struct utf8_character next = utf8_first(span_from(text, at));
        if (next.code == '\n') {
            end_word(wrap, out);
            break_line(wrap, out);
        } else if (next.code == ' ' || next.code == '\t') {
            end_word(wrap, out);
            wrap->spaces += next.code == '\t' ? 4 : 1;
        } else if (next.state == UTF8_WHOLE && !utf8_is_control(next.code)) {
            add_to_word(wrap, out, span_slice(text, at, at + next.size),
                        (uint32_t)utf8proc_charwidth(next.code));
        } else if (next.code != '\r') {
            add_to_word(wrap, out, span_of("?"), 1);
        }
        at += next.size;
    }
    return at;
}

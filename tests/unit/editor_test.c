// The line editor against a model of a dumb terminal, and the wrapping of a console's output.
#include "runtime/text/editor.h"
#include "runtime/text/utf8.h"
#include "runtime/text/wrap.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <utf8proc.h>

#include <cmocka.h>

#define UP "\x1b[A"
#define DOWN "\x1b[B"
#define LEFT "\x1bOD"

static struct editor editor;
static char entered_bytes[1 << 20];
static struct buffer entered; // each line, with '|' after it

// Holds '#' for what is not ASCII.
static struct {
    char row[CONSOLE_COLUMNS + 1];
    size_t column;
} screen;

static void show(struct span text)
{
    while (text.size) {
        struct utf8_character next = utf8_first(text);
        text = span_from(text, next.size);
        assert_int_equal(next.state, UTF8_WHOLE);
        if (next.code == '\n')
            memset(screen.row, ' ', CONSOLE_COLUMNS);
        if (next.code == '\r' || next.code == '\n') {
            screen.column = 0;
            continue;
        }
        assert_false(utf8_is_control(next.code));
        for (int i = 0; i < utf8proc_charwidth(next.code); i++) {
            assert_true(screen.column < CONSOLE_COLUMNS);
            screen.row[screen.column++] = next.code < 0x80 ? (char)next.code : '#';
        }
    }
}

static void type(const char *keys)
{
    for (; *keys; keys++) {
        char bytes[EDITOR_ECHO_BYTES_MAX];
        struct buffer echo = buffer_make(NULL, bytes, sizeof bytes);
        enum edit edit = editor_take(&editor, *keys, &echo);
        if (edit == EDIT_ENTERED || edit == EDIT_TOO_LONG) {
            buffer_add(&entered,
                       edit == EDIT_TOO_LONG ? span_of("too long") : editor_line(&editor));
            buffer_put(&entered, "|");
            editor_remember(&editor);
        }
        if (edit != EDIT_GOES_ON)
            editor_begin(&editor, "> ", &echo);
        assert_false(echo.full);
        show(buffer_span(&echo));
    }
}

static void begin(void)
{
    editor = (struct editor){.prompt = "> "};
    type("\x03");
    entered = buffer_make(NULL, entered_bytes, sizeof entered_bytes);
}

static void keys_do_what_they_do_in_a_shell(void **state)
{
    (void)state;
    static const char *const examples[][2] = {
        {"a\rb\nc\r\nd\n\r\r\n\n", "a|b|c|d|||"},
        {"lox\bg\rlo€\177g\r", "log|log|"},
        {"sttus" LEFT LEFT LEFT "a\x05!\x01?\r", "?status!|"},
        {"xlog\x1b[H\x1b[3~\x1b[4~s\r", "logs|"},
        {"one two  \027three\rgone\x15log\rab\x02\x0b\r", "one three|log|a|"},
        {"reboot\x03log\r", "log|"},
        {"a\rb\rb\r" UP UP UP "\r" UP UP DOWN "\r" UP DOWN DOWN "\r", "a|b|b|a|a||"},
        {"\xef\xbb\xbfl\xff\xe2o\x1b[200~\xc2\x9bg\tx\xc2\xa0y\r", "log x y|"},
        {"a\x1b[\rb\r", "a|b|"},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        begin();
        type(examples[i][0]);
        buffer_add(&entered, (struct span){"", 1});
        assert_string_equal(entered.bytes, examples[i][1]);
    }
}

static void a_line_past_the_limit_is_not_cut_to_fit(void **state)
{
    (void)state;
    begin();
    for (int i = 0; i <= COMMAND_BYTES_MAX; i++)
        type("x");
    type("\b\rlog\r");
    assert_true(span_is(buffer_span(&entered), "too long|log|"));
}

static void the_screen_shows_the_text_around_the_cursor(void **state)
{
    (void)state;
    static const char *const keys[] = {"\b", "\x01", "\x05", "\x02", "\x06", "\x17", "\x04", UP};
    unsigned short seed[3] = {1, 2, 3};
    begin();
    for (int i = 0; i < 20000; i++) {
        size_t pick = (size_t)nrand48(seed) % 40;
        type(i % 900 == 0 ? "\r"
             : pick < COUNT_OF(keys) - 1 || pick * i % 997 == 7
                 ? keys[pick % COUNT_OF(keys)]
                 : (char[]){"abcdefg "[pick % 8], 0});
        size_t shown = LESSER(editor.size - editor.first_shown, (size_t)CONSOLE_COLUMNS - 3);
        assert_memory_equal(screen.row + 2, editor.text + editor.first_shown, shown);
        assert_int_equal(strspn(screen.row + 2 + shown, " "), CONSOLE_COLUMNS - 2 - shown);
        assert_int_equal(screen.column, 2 + editor.cursor - editor.first_shown);
    }
}

static const char *noise(unsigned short *seed)
{
    static char byte[2];
    static const char *const wide[] = {"界", "😀", "\xcc\x81"};
    byte[0] = (char)nrand48(seed);
    return nrand48(seed) % 4 ? wide[nrand48(seed) % 3] : byte;
}

static void noise_stays_within_the_screen(void **state)
{
    (void)state;
    unsigned short seed[3] = {4, 5, 6};
    begin();
    for (int i = 0; i < 30000; i++)
        type(noise(seed));
    type("\r\x03");
    screen.column = 0;
    struct wrap wrap = {.newline = "\r\n"};
    for (int i = 0; i < 30000; i++) {
        char bytes[WRAP_BYTES_MAX];
        struct buffer out = buffer_make(NULL, bytes, sizeof bytes);
        assert_true(wrap_add(&wrap, &out, span_of(i % 9000 < 400 ? "\xcc\x81" : noise(seed))) <= 4);
        assert_false(out.full);
        show(buffer_span(&out));
    }
}

static void output_breaks_between_words(void **state)
{
    (void)state;
#define TEN "123456789 "
#define SEVENTY TEN TEN TEN TEN TEN TEN TEN
    struct wrap wrap = {.newline = "\n"};
    begin();
    wrap_add(&wrap, &entered,
             span_of(SEVENTY "1234567890\n  a\x1b[2J\r\n" SEVENTY "12345678901\n"));
    buffer_add(&entered, (struct span){"", 1});
    assert_string_equal(entered.bytes, SEVENTY "1234567890\n  a?[2J\n" TEN TEN TEN TEN TEN TEN
                                               "123456789\n12345678901\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_do_what_they_do_in_a_shell),
        cmocka_unit_test(a_line_past_the_limit_is_not_cut_to_fit),
        cmocka_unit_test(the_screen_shows_the_text_around_the_cursor),
        cmocka_unit_test(noise_stays_within_the_screen),
        cmocka_unit_test(output_breaks_between_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

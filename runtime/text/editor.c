#include "runtime/text/editor.h"

#include "runtime/text/utf8.h"

#include <utf8proc.h>

#define CONTROL(letter) ((letter) & 0x1f)

enum { ESCAPE = 0x1b, RUB_OUT = 0x7f, BYTE_ORDER_MARK = 0xfeff };
enum { SHOWN_BYTES_MAX = 4 * CONSOLE_COLUMNS }; // for marks that take no column

static size_t before(const struct editor *editor, size_t at)
{
    at -= at > 0;
    while (at > 0 && (editor->text[at] & 0xc0) == 0x80)
        at--;
    return at;
}

static size_t after(const struct editor *editor, size_t at)
{
    return at < editor->size ? at + utf8_first(span_from(editor_line(editor), at)).size : at;
}

// Drawing

// The last column stays empty, since terminals differ in what follows a character there.
static size_t room(const struct editor *editor)
{
    return CONSOLE_COLUMNS - 1 - strlen(editor->prompt);
}

// Where the text from `from` on stops fitting into *columns, which becomes those left over.
static size_t fit(const struct editor *editor, size_t from, size_t *columns)
{
    size_t at = from;
    while (at < editor->size && at - from < SHOWN_BYTES_MAX) {
        struct utf8_character next = utf8_first(span_from(editor_line(editor), at));
        size_t width = (size_t)utf8proc_charwidth(next.code);
        if (width > *columns)
            break;
        *columns -= width;
        at += next.size;
    }
    return at;
}

static bool shows_cursor(const struct editor *editor, size_t from, size_t columns)
{
    return from <= editor->cursor && editor->cursor <= fit(editor, from, &columns);
}

static void draw_up_to(const struct editor *editor, size_t end, struct buffer *echo)
{
    buffer_print(echo, "\r%s", editor->prompt);
    buffer_add(echo, span_slice(editor_line(editor), editor->first_shown, end));
}

// It scrolls by half a line, so that typing on seldom draws.
static void draw(struct editor *editor, struct buffer *echo)
{
    size_t columns = room(editor), *first = &editor->first_shown;
    if (shows_cursor(editor, 0, columns))
        *first = 0;
    else if (*first == editor->cursor || !shows_cursor(editor, *first, columns))
        for (*first = editor->cursor;
             *first > 0 && shows_cursor(editor, before(editor, *first), columns / 2);)
            *first = before(editor, *first);
    draw_up_to(editor, fit(editor, *first, &columns), echo);
    buffer_print(echo, "%*s", (int)columns, "");
    draw_up_to(editor, editor->cursor, echo);
}

// Editing

static void cut(struct editor *editor, size_t from, size_t to)
{
    memmove(editor->text + from, editor->text + to, editor->size - to);
    editor->size -= to - from;
    editor->cursor = from;
    editor->first_shown = LESSER(editor->first_shown, from);
    editor->too_long &= editor->size > 0;
}

static void insert(struct editor *editor, struct span character, struct buffer *echo)
{
    if (editor->size + character.size > COMMAND_BYTES_MAX) {
        editor->too_long = true;
        return;
    }
    char *at = editor->text + editor->cursor;
    memmove(at + character.size, at, editor->size - editor->cursor);
    memcpy(at, character.bytes, character.size);
    editor->size += character.size;
    editor->cursor += character.size;
    if (editor->cursor == editor->size && shows_cursor(editor, editor->first_shown, room(editor)))
        buffer_add(echo, character);
    else
        draw(editor, echo);
}

static void recall(struct editor *editor, uint32_t age)
{
    if (age > LESSER(editor->remembered, (uint32_t)EDITOR_HISTORY))
        return;
    const char *line = age ? editor->history[(editor->remembered - age) % EDITOR_HISTORY] : "";
    cut(editor, 0, editor->size);
    editor->recalled = age;
    editor->size = editor->cursor = strlen(line);
    memcpy(editor->text, line, editor->size);
}

static size_t start_of_word(const struct editor *editor)
{
    size_t at = editor->cursor;
    while (at > 0 && editor->text[at - 1] == ' ')
        at--;
    while (at > 0 && editor->text[at - 1] != ' ')
        at--;
    return at;
}

// The keys of Emacs and of most shells.
static void obey(struct editor *editor, char key, struct buffer *echo)
{
    size_t cursor = editor->cursor;
    // clang-format off
    switch (key) {
    case CONTROL('A'): editor->cursor = 0; break;
    case CONTROL('E'): editor->cursor = editor->size; break;
    case CONTROL('B'): editor->cursor = before(editor, cursor); break;
    case CONTROL('F'): editor->cursor = after(editor, cursor); break;
    case CONTROL('H'): cut(editor, before(editor, cursor), cursor); break;
    case CONTROL('D'): cut(editor, cursor, after(editor, cursor)); break;
    case CONTROL('W'): cut(editor, start_of_word(editor), cursor); break;
    case CONTROL('U'): cut(editor, 0, cursor); break;
    case CONTROL('K'): cut(editor, cursor, editor->size); break;
    case CONTROL('P'): recall(editor, editor->recalled + 1); break;
    case CONTROL('N'): recall(editor, editor->recalled - 1); break;
    case CONTROL('L'): break;
    default: return;
    }
    // clang-format on
    draw(editor, echo);
}

// Keys

// Arrows, Home, End and Delete, as a VT100, a VT220 or an xterm sends them.
static void take_escaped(struct editor *editor, char byte, struct buffer *echo)
{
    static const char names[] = "ABCDHF17483", keys[] = "PNFBAEAAEED";
    if (editor->key == KEY_ESCAPE) {
        editor->key = byte == '[' || byte == 'O' ? KEY_SEQUENCE : KEY_PLAIN;
        editor->number = 0;
    } else if (byte >= ' ' && byte < '@') {
        editor->number = editor->number ? ' ' : byte;
    } else {
        editor->key = KEY_PLAIN;
        const char *name = strchr(names, byte == '~' ? editor->number : byte);
        if (name && *name)
            obey(editor, CONTROL(keys[name - names]), echo);
    }
}

// What is not UTF-8 is noise, and is left out.
static void take_text(struct editor *editor, char byte, struct buffer *echo)
{
    if ((byte & 0xc0) != 0x80)
        editor->partial_size = 0;
    editor->partial[editor->partial_size++] = byte;
    struct span bytes = {editor->partial, editor->partial_size};
    struct utf8_character character = utf8_first(bytes);
    if (character.state != UTF8_UNFINISHED)
        editor->partial_size = 0;
    if (character.state == UTF8_WHOLE && !utf8_is_control(character.code) &&
        character.code != BYTE_ORDER_MARK)
        insert(editor, utf8_is_space(character.code) ? span_of(" ") : bytes, echo);
}

enum edit editor_take(struct editor *editor, char byte, struct buffer *echo)
{
    char line_end = editor->line_end;
    editor->line_end = 0;
    if ((uint8_t)byte >= ' ' && byte != RUB_OUT) {
        (editor->key == KEY_PLAIN ? take_text : take_escaped)(editor, byte, echo);
        return EDIT_GOES_ON;
    }
    editor->key = byte == ESCAPE ? KEY_ESCAPE : KEY_PLAIN;
    if (byte == '\r' || byte == '\n') {
        if (line_end && line_end != byte)
            return EDIT_GOES_ON; // the second of a pair
        editor->line_end = byte;
        buffer_put(echo, "\r\n");
        return editor->too_long ? EDIT_TOO_LONG : EDIT_ENTERED;
    }
    if (byte == CONTROL('C') || (byte == CONTROL('D') && editor->size == 0)) {
        buffer_put(echo, "\r\n");
        return byte == CONTROL('C') ? EDIT_CANCELED : EDIT_ENDED;
    }
    if (byte == '\t')
        take_text(editor, ' ', echo);
    else
        obey(editor, byte == RUB_OUT ? CONTROL('H') : byte, echo);
    return EDIT_GOES_ON;
}

void editor_begin(struct editor *editor, const char *prompt, struct buffer *echo)
{
    editor->prompt = prompt;
    editor->key = KEY_PLAIN;
    recall(editor, 0);
    buffer_put(echo, prompt);
}

void editor_remember(struct editor *editor)
{
    const char *latest = editor->history[(editor->remembered - 1) % EDITOR_HISTORY];
    if (editor->size == 0 || span_is(editor_line(editor), latest))
        return;
    editor->text[editor->size] = '\0';
    memcpy(editor->history[editor->remembered++ % EDITOR_HISTORY], editor->text, editor->size + 1);
}

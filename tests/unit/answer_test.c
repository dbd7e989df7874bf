// However the model's bytes are cut into tokens, its answer is the same, and nothing that was
// once shown is taken back.
#include "runtime/text/answer.h"
#include "runtime/text/utf8.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const struct example {
    enum thought thought;
    const char *output, *stop, *reasoning, *content;
} examples[] = {
    {THOUGHT_NONE, "\n<think>a</think>", "", "", "\n<think>a</think>"},
    {THOUGHT_OPEN, "\na\n\nb\n</think>\n\nc\n", "", "a\n\nb", "c\n"},
    {THOUGHT_OPEN, "<</think></think>", "", "<", "</think>"},
    {THOUGHT_OPEN, "a\n</thin", "", "a\n</thin", ""},
    {THOUGHT_OPEN, "a.</think>b.c", ".", "a.", "b"},
    {THOUGHT_POSSIBLE, "\n<think>a</think>b", "", "a", "b"},
    {THOUGHT_POSSIBLE, "\n<thing>", "", "", "\n<thing>"},
    {THOUGHT_POSSIBLE, "<thi", "", "", "<thi"},
    {THOUGHT_NONE, "ok\nQ: why", "\nQ:", "", "ok"},
    {THOUGHT_NONE, "aaaabaa", "aab", "", "aa"},
    {THOUGHT_NONE, "ok\nQ", "\nQ:", "", "ok\nQ"},
    {THOUGHT_NONE, "€😀₭", "₭", "", "€😀"},
    {THOUGHT_NONE, "\xe2\x82-\xff\xf0\x9f", "", "",
     UTF8_REPLACEMENT "-" UTF8_REPLACEMENT UTF8_REPLACEMENT},
};

static struct arena arena;
static struct heap heap;
static struct answer answer;

static void begin(enum thought thought, const char *stop)
{
    struct stop_strings stops = {.count = *stop != 0, .sizes = {(uint16_t)strlen(stop)}};
    memcpy(stops.bytes[0], stop, stops.sizes[0]);
    buffer_clear(&answer.text);
    answer_begin(&answer, &heap, thought, &stops);
}

static void assert_opens(const char *whole, struct span part)
{
    assert_true(part.size <= strlen(whole));
    assert_memory_equal(whole, part.bytes, part.size);
    assert_true((whole[part.size] & 0xc0) != 0x80);
}

// A token ends after each byte whose bit is set in `cuts`.
static void play(const struct example *example, uint32_t cuts)
{
    struct span output = span_of(example->output);
    begin(example->thought, example->stop);
    for (size_t from = 0, to = 1; to <= output.size; to++) {
        if (to < output.size && !(cuts >> to & 1))
            continue;
        answer_add(&answer, span_slice(output, from, to));
        assert_opens(example->reasoning, answer_reasoning(&answer));
        assert_opens(example->content, answer_content(&answer));
        from = to;
    }
    answer_end(&answer);
    assert_true(span_is(answer_reasoning(&answer), example->reasoning));
    assert_true(span_is(answer_content(&answer), example->content));
}

static void any_cuts_give_the_same_answer(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        play(&examples[i], UINT32_MAX);
        for (uint32_t round = 0; round < 1000; round++)
            play(&examples[i], round * 0x9e3779b9U);
    }
}

static void a_control_token_is_silent_unless_it_is_a_tag_or_a_stop(void **state)
{
    (void)state;
    begin(THOUGHT_OPEN, "<|stop|>");
    answer_add(&answer, span_of("a"));
    answer_add_control(&answer, span_of("<|stop|>"));
    answer_add_control(&answer, span_of(THINK_CLOSE));
    answer_add_control(&answer, span_of("<|other|>"));
    answer_add(&answer, span_of("b"));
    answer_add_control(&answer, span_of("<|stop|>"));
    assert_int_equal(answer.phase, ANSWER_STOPPED);
    assert_true(span_is(answer_reasoning(&answer), "a"));
    assert_true(span_is(answer_content(&answer), "b"));
}

// Pieces that open with "<|" are control tokens.
static void play_channels(const char *const *pieces, const char *stop)
{
    begin(THOUGHT_IN_CHANNEL, stop);
    for (; *pieces; pieces++) {
        struct span piece = span_of(*pieces);
        (span_starts(piece, "<|") ? answer_add_control : answer_add)(&answer, piece);
    }
    answer_end(&answer);
}

#define PLAY_CHANNELS(stop, ...) play_channels((const char *[]){__VA_ARGS__, NULL}, stop)
#define NEXT_MESSAGE(name) OSS_END, OSS_START, "assistant", OSS_CHANNEL, name, OSS_MESSAGE

static void channels_part_reasoning_from_content(void **state)
{
    (void)state;
    PLAY_CHANNELS(".", OSS_CHANNEL, "anal", "ysis", OSS_MESSAGE, "a.</think>", "\xe2",
                  NEXT_MESSAGE("final"), "b", ".c");
    assert_true(span_is(answer_reasoning(&answer), "a.</think>" UTF8_REPLACEMENT));
    assert_true(span_is(answer_content(&answer), "b"));

    PLAY_CHANNELS("", "a", NEXT_MESSAGE("analysis"), "late", NEXT_MESSAGE("commentary"), "b");
    assert_true(span_is(answer_reasoning(&answer), ""));
    assert_true(span_is(answer_content(&answer), "ab"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_cuts_give_the_same_answer),
        cmocka_unit_test(channels_part_reasoning_from_content),
        cmocka_unit_test(a_control_token_is_silent_unless_it_is_a_tag_or_a_stop),
    };
    heap = heap_take(&arena, 4 * KIB);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failures;
}
